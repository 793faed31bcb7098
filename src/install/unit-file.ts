import { join } from "node:path";
import { listDirectory, readText } from "../runtime/files.ts";

/** systemd's unit search path, highest precedence first. */
const UNIT_DIRECTORIES = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map((top) => `${top}/systemd/system`);
const ESCAPES: Readonly<Record<string, string>> = { n: "\n", t: "\t", s: " " };

/** Joins the unit and its drop-ins, except the one named `leftOut`. Removes comments and joins continued lines. */
export function readUnit(root: string, name: string, leftOut?: string): string | undefined {
  const directories = UNIT_DIRECTORIES.map((directory) => join(root, directory));
  const first = (path: string): string | undefined =>
    directories.map((directory) => readText(join(directory, path))).find((text) => text !== undefined);
  const main = first(name);
  if (!main) return undefined;
  const dropIns = [...new Set(directories.flatMap((directory) => listDirectory(join(directory, `${name}.d`))))]
    .filter((file) => file.endsWith(".conf") && file !== leftOut)
    .sort();
  return [main, ...dropIns.map((file) => first(`${name}.d/${file}`))]
    .join("\n\n")
    .replace(/\r/g, "")
    .replace(/^[ \t]*[#;].*\n/gm, "")
    .replace(/\\\n/g, " ");
}

/** The values of a setting, as they are written. An empty one drops those before it, as in systemd. */
export function valuesOf(
  unitText: string,
  setting: "ExecStart" | "ExecStartPost" | "Environment" | "EnvironmentFile",
): string[] {
  const lines = unitText.matchAll(new RegExp(`^[ \\t]*${setting}[ \\t]*=(.*)$`, "gm"));
  const commands = Array.from(lines, ([, command = ""]) => command.trim());
  return commands.slice(commands.lastIndexOf("") + 1);
}

/** The variables that the unit gives its commands. A file that cannot be read adds none. */
export function environmentOf(root: string, unitText: string): Record<string, string> {
  const inFiles = valuesOf(unitText, "EnvironmentFile").flatMap((path) =>
    (readText(join(root, path.replace(/^-/, "")))?.match(/^\w+=.*/gm) ?? []).map((line) => wordsOf(line).join(" ")),
  );
  const assignments = [...valuesOf(unitText, "Environment").flatMap(wordsOf), ...inFiles];
  return Object.fromEntries(assignments.map((text) => /^([^=]*)=?(.*)$/s.exec(text)?.slice(1) ?? []));
}

/** Splits a command line as systemd does. `$NAME` alone becomes the words of its value, and `${NAME}` part of one word. */
export function argumentsOf(command: string, env: Readonly<Record<string, string>>): string[] {
  return wordsOf(command).flatMap((word) =>
    /^\$\w+$/.test(word)
      ? wordsOf(env[word.slice(1)] ?? "")
      : word.replace(/\$\$|\$\{(\w+)\}|%%/g, (whole, name?: string) => (name ? (env[name] ?? "") : whole.slice(1))),
  );
}

function wordsOf(text: string): string[] {
  const unescaped = (part: string): string =>
    part.replace(/\\(.)/g, (_, character: string) => ESCAPES[character] ?? character);
  return (text.match(/(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\\.|[^\s"'\\])+/g) ?? []).map((word) =>
    unescaped(word.replace(/"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|(\\.)/g, "$1$2$3")),
  );
}
