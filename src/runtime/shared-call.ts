/** Lets concurrent callers share one run of `call`. Each gets the result of a run that began after it asked. */
export function sharedCall<T>(call: () => Promise<T>): () => Promise<T> {
  let running: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  return () => {
    if (next) return next;
    const started = running.then(() => {
      next = undefined;
      return call();
    });
    next = started;
    running = started.then(
      () => {},
      () => {},
    );
    return started;
  };
}
