import { join } from "node:path";
import { listDirectory } from "../runtime/files.ts";
import type { ConfigText } from "./config.ts";
import { dropInsBeside } from "./load.ts";
import { FileSchema } from "./schema.ts";
import { readYaml } from "./yaml-reader.ts";

/** Something that is valid, but probably not what was meant. */
export interface Doubt {
  readonly cause: string;
  readonly fix: string;
}

export function doubtsOver(path: string | undefined, texts: readonly ConfigText[]): Doubt[] {
  return [...misnamedDropIns(dropInsBeside(path)), ...texts.flatMap(splitRules)];
}

function misnamedDropIns(directory: string): Doubt[] {
  return listDirectory(directory)
    .filter((name) => /^[^.]+$|^[^.].*\.(conf|cfg|toml|txt)$/i.test(name) && !/^readme/i.test(name))
    .sort()
    .map((name) => ({ cause: `${join(directory, name)} is not read`, fix: "end its name in .yaml, .yml or .json" }));
}

/** To YAML, `[SUBSYSTEM=="tty", KERNEL=="ttyUSB*"]` is two rules, and so selects every tty. */
function splitRules({ file, text }: ConfigText): Doubt[] {
  return readYaml(file, text, FileSchema).flatMap(({ value, where, isPlain }) =>
    value.resources.flatMap(({ udev = [] }, index) => {
      const bare = udev
        .map((rule, item) => ({ key: /^[^=!]*/.exec(rule)?.[0], path: ["resources", index, "udev", item] }))
        .filter(({ path }) => isPlain(path));
      const lines = Map.groupBy(bare, ({ path }) => where(path).replace(/:\d+$/, ""));
      return [...lines]
        .filter(([, rules]) => new Set(rules.map(({ key }) => key)).size > 1)
        .map(([line, { length }]) => ({
          cause: `${line}: these are ${length} udev rules, and a device need match only one`,
          fix: "put each whole rule in single quotes",
        }));
    }),
  );
}
