/** A tenth of a second at the very worst, without the JIT. */
const MAX_STEPS = 250_000;
const SLICE_MS = 5;

let sliceStart = 0;
let pause: Promise<void> | undefined;

/**
 * Runs one match of a pattern that whoever can write a Configuration has chosen. Matching takes at most the pattern's
 * size times the value's; that is limited, and the event loop gets a turn whenever matching has used up a slice.
 */
export async function paced(patternSize: number, value: string, match: () => boolean): Promise<boolean> {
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
