/** Keeps one match under about 100 ms without the JIT. */
const MAX_STEPS = 250_000;
const SLICE_MS = 5;

let sliceStart = 0;
let pause: Promise<void> | undefined;

/**
 * Runs one match of an untrusted pattern from an Akri Configuration. Refuses it if its worst case, the pattern's size
 * times the value's, is too large, and yields to the event loop after each SLICE_MS of matching.
 */
export async function throttleMatch(patternSize: number, value: string, match: () => boolean): Promise<boolean> {
  if (patternSize * value.length > MAX_STEPS) {
    throw new Error(`a pattern is too large to be matched against a value of ${value.length} characters`);
  }
  while (performance.now() - sliceStart > SLICE_MS) await nextSlice();
  return match();
}

function nextSlice(): Promise<void> {
  pause ??= new Promise<void>((resolve) => setImmediate(resolve)).then(() => {
    [sliceStart, pause] = [performance.now(), undefined];
  });
  return pause;
}
