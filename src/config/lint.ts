import { join } from "node:path";
import { listDirectory } from "../runtime/files.ts";
import type { ConfigText } from "./config.ts";
import { dropInDirectoryOf } from "./load.ts";
import { FileSchema } from "./schema.ts";
import { readYaml } from "./yaml-reader.ts";

/** A config that is valid, but probably not what was meant. */
export interface LintWarning {
  readonly cause: string;
  readonly fix: string;
}

export function lintConfig(path: string | undefined, texts: readonly ConfigText[]): LintWarning[] {
  return [...misnamedDropIns(dropInDirectoryOf(path)), ...texts.flatMap(splitRules)];
}

function misnamedDropIns(directory: string): LintWarning[] {
  return listDirectory(directory)
    .filter((name) => /^[^.]+$|^[^.].*\.(conf|cfg|toml|txt)$/i.test(name) && !/^readme/i.test(name))
    .sort()
    .map((name) => ({ cause: `${join(directory, name)} is not read`, fix: "end its name in .yaml, .yml or .json" }));
}

/** Finds unquoted rules: YAML splits `[SUBSYSTEM=="tty", KERNEL=="ttyUSB*"]` in two, which selects every tty. */
function splitRules({ file, text }: ConfigText): LintWarning[] {
  return readYaml(file, text, FileSchema).flatMap(({ value, where, isPlain }) =>
    value.resources.flatMap(({ udev = [] }, index) => {
      const unquoted = udev
        .map((rule, item) => ({ key: /^[^=!]*/.exec(rule)?.[0], path: ["resources", index, "udev", item] }))
        .filter(({ path }) => isPlain(path));
      const lines = Map.groupBy(unquoted, ({ path }) => where(path).replace(/:\d+$/, ""));
      return [...lines]
        .filter(([, rules]) => new Set(rules.map(({ key }) => key)).size > 1)
        .map(([line, { length }]) => ({
          cause: `${line}: these are ${length} udev rules, and a device need match only one`,
          fix: "put each whole rule in single quotes",
        }));
    }),
  );
}
