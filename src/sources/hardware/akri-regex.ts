import { cannot } from "../../runtime/errors.ts";

/** A match costs up to this many steps for each character, and `x{1000}` multiplies them. */
const MAX_PROGRAM_SIZE = 1000;
const SLICE_MS = 5;
const LITERAL = /^[\w :/%-]*$/;

let sliceStart = 0;
let pause: Promise<void> | undefined;

/**
 * A regular expression as Akri applies it: the first match found has to span the whole value. Like Akri's, the engine
 * takes linear time, and it lets the event loop turn between values.
 */
export function compileAkriRegex(pattern: string): (value: string) => boolean | Promise<boolean> {
  if (LITERAL.test(pattern)) return (value) => value === pattern;
  const { RE2JS } = require("re2js") as typeof import("re2js");
  let regex: InstanceType<typeof RE2JS>;
  try {
    // Rust reads `a**` as `a*`, where RE2 refuses it.
    regex = RE2JS.compile(pattern.replace(/(\\.)|\*+/g, (_, escaped?: string) => escaped ?? "*"));
  } catch (error) {
    throw cannot("read it as a regular expression, as Akri does", error);
  }
  if (regex.programSize() > MAX_PROGRAM_SIZE) throw new Error("the regular expression is too large");

  return async (value) => {
    while (performance.now() - sliceStart > SLICE_MS) await nextSlice();
    const matcher = regex.matcher(value);
    return matcher.lookingAt() && matcher.end() === value.length;
  };
}

function nextSlice(): Promise<void> {
  pause ??= new Promise<void>((resolve) => setImmediate(resolve)).then(() => {
    [sliceStart, pause] = [performance.now(), undefined];
  });
  return pause;
}
