import { nearest } from "../model/nearest.ts";
import { InputError } from "../runtime/errors.ts";

const FLAG = /^--?([^-=][^=]*)(?:=(.*))?$/s;

export interface GoFlag {
  /** The first is the name that values are reported under. */
  readonly names: readonly [string, ...string[]];
  /** A boolean takes a value only after `=`. */
  readonly boolean?: boolean;
}

export interface GoArguments {
  /** Every value given for each flag, in order. */
  readonly values: ReadonlyMap<string, readonly string[]>;
  /** The arguments from the first one that is not a flag, where Go stops parsing. */
  readonly rest: readonly string[];
}

/** Parses flags as Go does: one dash or two, and the value after `=` or in the next argument. */
export function parseGoFlags(args: readonly string[], flags: readonly GoFlag[]): GoArguments {
  const values = new Map<string, string[]>();
  const rest = [...args];
  while (FLAG.test(rest[0] ?? "")) {
    const [, name = "", inline] = FLAG.exec(rest.shift() ?? "") ?? [];
    const flag = flags.find(({ names }) => names.includes(name));
    if (!flag) {
      const known = flags.flatMap(({ names }) => names);
      const guess = nearest(name, known);
      throw new InputError(`unknown flag --${name}${guess ? `; did you mean --${guess}?` : ""}`);
    }
    const value = inline ?? (flag.boolean ? "true" : rest.shift());
    if (value === undefined) throw new InputError(`the flag --${name} needs a value`);
    values.set(flag.names[0], [...(values.get(flag.names[0]) ?? []), value]);
  }
  return { values, rest: rest[0] === "--" ? rest.slice(1) : rest };
}

/** As Go's strconv.ParseBool. `what` names the flag or variable in the error. */
export function parseGoBoolean(text: string, what: string): boolean {
  if (/^(1|t|T|true|True|TRUE)$/.test(text)) return true;
  if (/^(0|f|F|false|False|FALSE)$/.test(text)) return false;
  throw new InputError(`${what}: expected true or false, found ${JSON.stringify(text)}`);
}
