import * as v from "valibot";
import { parse } from "yaml";
import { refuseDeepNesting, stripPasteArtifacts } from "../../config/text-file.ts";
import { nearest } from "../../model/nearest.ts";
import { messageOf } from "../../runtime/errors.ts";

const MAX_DETAILS_LENGTH = 256 * 1024;
const MAX_WARNINGS = 10;
const PREFIX = "discoveryDetails: ";
/** Every scalar arrives as text, so that `0403` stays as it was typed. YAML's ways to say "nothing" arrive as these. */
const NULLS: readonly unknown[] = ["", "~", "null", "Null", "NULL"];
const CURLY_ADVICE = `curly quotes are read as text; use " or '`;

export const CURLY_QUOTE = /[‘’‚“”„]/;

export type Details<Entries extends v.ObjectEntries> = v.InferOutput<v.ObjectSchema<Entries, undefined>> & {
  /** What was accepted, and is unlikely to do what its author meant. */
  readonly warnings: readonly string[];
};

export const TextList = v.array(v.string("must be text"), "must be a list");

/** One of these words, in any case. */
export function oneOf<const Word extends string>(...words: Word[]): v.GenericSchema<string, Word> {
  const rule = `must be ${words.length > 2 ? `one of ${words.join(", ")}` : words.join(" or ")}`;
  const spelt = (text: string): string => words.find((word) => word.toLowerCase() === text.toLowerCase()) ?? text;
  return v.pipe(v.string(rule), v.transform(spelt), v.picklist(words, rule));
}

export const Flag = v.pipe(
  oneOf("true", "false"),
  v.transform((word) => word === "true"),
);

/** Reads null as `standIn`. */
export function orNull<Schema extends v.GenericSchema>(
  standIn: unknown,
  schema: Schema,
): v.GenericSchema<unknown, v.InferOutput<Schema>> {
  return v.pipe(
    v.unknown(),
    v.transform((value) => (NULLS.includes(value) ? standIn : value)),
    schema,
  );
}

/** Keys and values. As in Akri, other keys are ignored. */
export function section<Entries extends v.ObjectEntries>(entries: Entries) {
  return orNull(
    {},
    v.object(entries, ({ input }) => (input === undefined ? "is missing" : "must be keys and values")),
  );
}

/**
 * Reads `discoveryDetails` as Akri does. The config's reader would differ: it takes an empty `action` for the default,
 * and keys that Akri ignores for errors or for others.
 */
export function parseDetails<Entries extends v.ObjectEntries>(text: string, entries: Entries): Details<Entries> {
  try {
    if (text.length > MAX_DETAILS_LENGTH) throw new Error(`is longer than ${MAX_DETAILS_LENGTH} characters`);
    try {
      return read(text, entries);
    } catch {
      // Only now, since cleaning up a text that Akri accepts could change its devices.
      return read(stripPasteArtifacts(text), entries);
    }
  } catch (error) {
    // The lines after the first quote the text.
    throw new Error(PREFIX + messageOf(error).replace(/:?\n.*/s, ""));
  }
}

function read<Entries extends v.ObjectEntries>(text: string, entries: Entries): Details<Entries> {
  refuseDeepNesting(text);
  // The parser's check for repeated keys takes quadratic time.
  const written = parse(text, { schema: "failsafe", uniqueKeys: false, logLevel: "error" }) ?? "";
  const result = v.safeParse(section(entries), written, { abortEarly: true });
  if (!result.success) throw new Error(describe(result.issues[0]));
  const warnings = doubtsOver(written, result.output, Object.keys(entries)).take(MAX_WARNINGS);
  return { ...result.output, warnings: Array.from(warnings, (doubt) => PREFIX + doubt) };
}

export function isAboutDetails(message: string): boolean {
  return message.startsWith(PREFIX);
}

function describe(issue: v.BaseIssue<unknown>): string {
  const advice = typeof issue.input === "string" && CURLY_QUOTE.test(issue.input) ? `; ${CURLY_ADVICE}` : "";
  return [v.getDotPath(issue), `${issue.message}${advice}`].filter(Boolean).join(" ");
}

/** A misspelt filter, or an item in curly quotes, would otherwise exclude nothing and say nothing. */
function* doubtsOver(written: unknown, kept: unknown, known: readonly string[], path = ""): Generator<string> {
  if (!isCollection(written) || !isCollection(kept)) return;
  for (const [key, value] of Object.entries(written)) {
    const place = `${path}${key.slice(0, 80)}`;
    if (!Object.hasOwn(kept, key)) {
      const guess = nearest(key, [...known, ...Object.keys(kept)]);
      yield `${place} is ignored${guess ? `; did you mean ${guess}?` : ""}`;
    } else if (typeof value === "string" && CURLY_QUOTE.test(value.charAt(0))) yield `${place}: ${CURLY_ADVICE}`;
    else yield* doubtsOver(value, kept[key], [], `${place}.`);
  }
}

function isCollection(value: unknown): value is Readonly<Record<string, unknown>> {
  return typeof value === "object" && value !== null;
}
