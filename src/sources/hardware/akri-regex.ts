import { cannot } from "../../runtime/errors.ts";
import { throttleMatch } from "./throttle-match.ts";

/** A short pattern can compile to a large program: `x{1000}` does. */
const MAX_PROGRAM_SIZE = 1000;
const LITERAL = /^[\w :/%-]*$/;

/**
 * Compiles a regular expression as Akri applies it: the first match has to span the whole value. RE2, like Akri's
 * engine, matches in linear time.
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

  return (value) =>
    throttleMatch(regex.programSize(), value, () => {
      const matcher = regex.matcher(value);
      return matcher.lookingAt() && matcher.end() === value.length;
    });
}
