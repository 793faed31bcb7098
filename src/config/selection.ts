import { resolve } from "node:path";
import * as v from "valibot";
import { InputError } from "../runtime/errors.ts";
import {
  type Config,
  type ConfigDocument,
  type ConfigText,
  mergeDocuments,
  parseFile,
  type Settings,
  settingsOf,
  uniqueNamesOf,
} from "./config.ts";
import { orInputError } from "./errors.ts";
import { FileSchema } from "./schema.ts";
import { readYaml } from "./yaml-reader.ts";

/** A config file's text, or why it cannot be read. */
export type FileRead = ConfigText | { readonly file: string; readonly error: string };

export interface BrokenFile {
  readonly error: string;
  /** What is served in the file's place. */
  readonly consequence: string;
}

/** The config to serve, made of each file's current text if that is good, and otherwise of its last good one. */
export interface Selection {
  readonly files: readonly FileRead[];
  readonly config: Config;
  /** Each file's last good text, by absolute path. A deleted file has none. */
  readonly lastGood: readonly ConfigText[];
  readonly broken: readonly BrokenFile[];
}

interface Candidate {
  readonly read: FileRead;
  readonly lastGoodText?: string;
  current: ConfigDocument[] | InputError;
}

/** An emptied file counts as broken unless `acceptEmptied`: a failed `command > file` or a power cut can leave one. */
export function selectConfig(
  files: readonly FileRead[],
  lastGood: readonly ConfigText[],
  { acceptEmptied = false } = {},
): Selection {
  const candidates = files.map((read): Candidate => {
    const lastGoodText = lastGood.find(({ file }) => file === resolve(read.file))?.text;
    if ("error" in read) return { read, lastGoodText, current: new InputError(read.error) };
    const isEmptied = read.text === "" && lastGoodText && !acceptEmptied;
    const current = isEmptied
      ? new InputError(`${read.file} is empty or gone; if that is meant, reload by hand`)
      : orInputError(() => parseFile(read));
    return { read, lastGoodText, current };
  });
  const merged = orInputError(() => mergeDocuments(candidates.flatMap(currentDocuments)));
  if (merged instanceof InputError) rejectClashes(candidates);

  const taken = new Set(namesIn(candidates.flatMap(currentDocuments)));
  const broken: BrokenFile[] = [];
  const documents = candidates.flatMap((candidate) => {
    const { read, current } = candidate;
    if (!(current instanceof InputError)) return current;
    const fallback = lastGoodDocuments(candidate);
    broken.push({ error: current.message, consequence: consequenceOf(fallback) });
    if (Array.isArray(fallback)) return fallback.map((document) => withoutTaken(document, taken));
    // The other files' resources may depend on this file's paths and credentials.
    return [...salvage(read, ["kubelet", "directories"]), ...salvage(read, ["nodeName", "kubeconfig"])];
  });
  return {
    files,
    config: merged instanceof InputError || broken.length > 0 ? mergeDocuments(documents) : merged,
    lastGood: candidates.flatMap(({ read, current, lastGoodText }) => {
      const text = "text" in read && !(current instanceof InputError) ? read.text : lastGoodText;
      return text === undefined ? [] : { file: resolve(read.file), text };
    }),
    broken,
  };
}

/** All that is wrong with the files, if anything is. */
export function errorOf({ broken }: Selection): InputError | undefined {
  return broken.length > 0 ? new InputError(broken.map(({ error }) => error).join("\n")) : undefined;
}

/** Reads only `kubelet` and `directories`, whatever else is wrong with the files. */
export function salvageSettings(files: readonly FileRead[]): Settings {
  return settingsOf(files.flatMap((read) => salvage(read, ["kubelet", "directories"])).map(({ value }) => value));
}

/** Of two valid files that use one name, marks as broken the one whose edit brought the clash, or else the later one. */
function rejectClashes(candidates: readonly Candidate[]): void {
  const counts = Map.groupBy(namesIn(candidates.flatMap(currentDocuments)), (name) => name);
  const rankOf = (candidate: Candidate): number => {
    if ("text" in candidate.read && candidate.read.text === candidate.lastGoodText) return 0;
    const before = lastGoodDocuments(candidate);
    const known = new Set(Array.isArray(before) ? namesIn(before) : []);
    const addsClash = (name: string): boolean => !known.has(name) && counts.get(name)?.length !== 1;
    return namesIn(currentDocuments(candidate)).some(addsClash) ? 2 : 1;
  };
  const ranked = candidates.map((candidate) => ({ candidate, rank: rankOf(candidate) }));
  const accepted: ConfigDocument[] = [];
  for (const { candidate } of ranked.sort((a, b) => a.rank - b.rank)) {
    const merged = orInputError(() => mergeDocuments([...accepted, ...currentDocuments(candidate)]));
    if (merged instanceof InputError) candidate.current = merged;
    else accepted.push(...currentDocuments(candidate));
  }
}

function currentDocuments({ current }: Candidate): ConfigDocument[] {
  return current instanceof InputError ? [] : current;
}

/** An error means that another release stored the text, and this one rejects it. */
function lastGoodDocuments({
  read: { file },
  lastGoodText: text,
}: Candidate): ConfigDocument[] | InputError | undefined {
  return text === undefined ? undefined : orInputError(() => parseFile({ file, text }));
}

function consequenceOf(fallback: ConfigDocument[] | InputError | undefined): string {
  if (Array.isArray(fallback)) return "the last good config stays in use";
  return `this file's resources are not offered${fallback ? ", as this release rejects its last good text too" : ""}`;
}

/** Leaves out the resources that have moved to another file, so that a broken file holds up no good edit. */
function withoutTaken(document: ConfigDocument, taken: Set<string>): ConfigDocument {
  const resources = document.value.resources.filter((resource) => {
    const names = uniqueNamesOf(resource);
    if (names.some((name) => taken.has(name))) return false;
    for (const name of names) taken.add(name);
    return true;
  });
  return { ...document, value: { ...document.value, resources } };
}

function namesIn(documents: readonly ConfigDocument[]): string[] {
  return documents.flatMap(({ value }) => value.resources.flatMap(uniqueNamesOf));
}

type SalvagedKey = "kubelet" | "directories" | "nodeName" | "kubeconfig";

/** Reads only these keys of a file. Gives nothing if one of them is invalid. */
function salvage(read: FileRead, keys: [SalvagedKey, SalvagedKey]): ConfigDocument[] {
  if ("error" in read) return [];
  const documents = orInputError(() => readYaml(read.file, read.text, v.pick(FileSchema, keys), { salvage: true }));
  if (documents instanceof InputError) return [];
  return documents.map((document) => ({ ...document, value: { ...document.value, resources: [] } }));
}
