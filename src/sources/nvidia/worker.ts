export async function runWorker(_args: readonly string[]): Promise<void> {}
