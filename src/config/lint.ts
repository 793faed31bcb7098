import { join } from "node:path";
import { listDirectory } from "../runtime/files.ts";
import { type ConfigDocument, type ConfigText, parseFile } from "./config.ts";
import { dropInDirectoryOf } from "./load.ts";

/** A config that is valid, but probably not what was meant. */
export interface LintWarning {
  readonly cause: string;
  readonly fix: string;
}

export function lintConfig(path: string | undefined, texts: readonly ConfigText[]): LintWarning[] {
  const documents = texts.flatMap(parseFile);
  return [
    ...misnamedDropIns(dropInDirectoryOf(path)),
    ...documents.flatMap(splitRules),
    ...overrides(documents),
    ...idleEvictions(documents),
  ];
}

function misnamedDropIns(directory: string): LintWarning[] {
  return listDirectory(directory)
    .filter((name) => /^[^.]+$|^[^.].*\.(conf|cfg|toml|txt)$/i.test(name) && !/^readme/i.test(name))
    .sort()
    .map((name) => ({ cause: `${join(directory, name)} is not read`, fix: "end its name in .yaml, .yml or .json" }));
}

/** Finds unquoted rules: YAML splits `[SUBSYSTEM=="tty", KERNEL=="ttyUSB*"]` in two, which selects every tty. */
function splitRules({ value, where, isPlain }: ConfigDocument): LintWarning[] {
  return value.resources.flatMap(({ udev = [] }, index) => {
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
  });
}

function idleEvictions(documents: readonly ConfigDocument[]): LintWarning[] {
  if (documents.some(({ value }) => value.cluster)) return [];
  return documents.flatMap(({ value, where }) =>
    value.resources.flatMap(({ evictAfterSeconds }, index) =>
      evictAfterSeconds === undefined
        ? []
        : {
            cause: `${where(["resources", index, "evictAfterSeconds"])}: evictAfterSeconds has no effect`,
            fix: "add cluster: {}",
          },
    ),
  );
}

/** Finds the keys of the whole agent that a later file sets to another value. Sections are merged key by key. */
function overrides(documents: readonly ConfigDocument[]): LintWarning[] {
  const settings = documents.flatMap(({ value: { resources, ...sections }, where }) =>
    Object.entries(sections)
      .flatMap(([key, section]): [string[], unknown][] =>
        typeof section === "object"
          ? Object.entries(section).map(([inner, value]) => [[key, inner], value])
          : [[[key], section]],
      )
      .map(([path, value]) => ({ key: path.join("."), value: JSON.stringify(value), place: where(path) })),
  );
  return settings.flatMap(({ key, value, place }, index) => {
    const earlier = settings.slice(0, index).findLast((other) => other.key === key);
    if (!earlier || earlier.value === value) return [];
    return {
      cause: `${place}: ${key} is ${value}, which overrides ${earlier.value} at ${earlier.place}`,
      fix: "remove the one that is not meant",
    };
  });
}
