import { readFileSync, type Stats, statSync } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { resolve } from "node:path";
import { guarded } from "../runtime/async-files.ts";
import { cannot, InputError } from "../runtime/errors.ts";

const MAX_FILE_BYTES = 1024 * 1024;

export class UnreadableFileError extends InputError {}

/** Reads a config file as text, in UTF-8, UTF-16 or Latin-1. */
export function readSettingsFile(path: string): string {
  try {
    checkFile(statSync(path));
    return decode(readFileSync(path));
  } catch (error) {
    throw new UnreadableFileError(cannot(`read ${path}`, error).message);
  }
}

/** Like `readSettingsFile`, for a file that the running agent reads: it fails if the file hangs. */
export async function loadSettingsFile(path: string): Promise<string> {
  try {
    return decode(
      await guarded(resolve(path), () =>
        stat(path)
          .then(checkFile)
          .then(() => readFile(path)),
      ),
    );
  } catch (error) {
    throw new InputError(cannot(`read ${path}`, error).message);
  }
}

function checkFile(stats: Stats): void {
  if (!stats.isFile()) throw new Error("it is not a regular file");
  if (stats.size > MAX_FILE_BYTES) throw new Error("it is larger than 1 MiB");
}

function decode(bytes: Buffer): string {
  // A config starts with ASCII, so without a byte order mark the position of the zero byte gives the byte order.
  const [first, second] = bytes;
  const littleEndian = (first === 0xff && second === 0xfe) || (first !== 0 && second === 0);
  const bigEndian = (first === 0xfe && second === 0xff) || (first === 0 && second !== 0);
  if (littleEndian || bigEndian) return new TextDecoder(bigEndian ? "utf-16be" : "utf-16le").decode(bytes);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return bytes.toString("latin1");
  }
}

const LINE_STARTS = {
  yaml: /^[ \u00a0-]*(?:\w[\w-]*:[ \u00a0]*)?/gm,
  toml: /^[ \u00a0]*(?:\w[\w-]*[ \u00a0]*=[ \u00a0]*)?/gm,
};

/** Removes what copy and paste adds: CR line ends, a code fence, and no-break spaces around a line's key. */
export function stripPasteArtifacts(text: string, format: keyof typeof LINE_STARTS = "yaml"): string {
  return text
    .replace(/\r\n?/g, "\n")
    .replace(/^```\w*[ \t]*$/gm, "")
    .replace(LINE_STARTS[format], (start) => start.replaceAll("\u00a0", " "));
}

const MAX_NESTING = 100;

/** Checked before parsing: the YAML parser takes seconds and hundreds of megabytes to reject deep nesting. */
export function refuseDeepNesting(yaml: string): void {
  let depth = 0;
  for (const [mark] of yaml.matchAll(/[[\]{}]|(?:[-?] +){2,}/g)) {
    depth = Math.max(0, depth + Number("[{".includes(mark)) - Number("]}".includes(mark)));
    if (depth + mark.replaceAll(" ", "").length > MAX_NESTING) throw new Error(`nests more than ${MAX_NESTING} deep`);
  }
}
