import { join } from "node:path";
import { listDirectory, readText } from "../runtime/files.ts";

/** systemd's unit search path, highest precedence first. */
const UNIT_DIRECTORIES = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map((top) => `${top}/systemd/system`);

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

/** The command lines of a setting, as they are written. An empty one drops those before it, as in systemd. */
export function commandsOf(unitText: string, setting: "ExecStart" | "ExecStartPost"): string[] {
  const lines = unitText.matchAll(new RegExp(`^[ \\t]*${setting}[ \\t]*=(.*)$`, "gm"));
  const commands = Array.from(lines, ([, command = ""]) => command.trim());
  return commands.slice(commands.lastIndexOf("") + 1);
}
