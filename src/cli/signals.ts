/** Resolves to the name of the first SIGTERM, SIGINT or SIGQUIT. From this call on, none of them ends the process. */
export function stopSignal(): Promise<string> {
  return new Promise((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT", "SIGQUIT"]) process.on(signal, () => resolve(signal));
  });
}
