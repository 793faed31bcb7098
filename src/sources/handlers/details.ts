import * as v from "valibot";
import { parse } from "yaml";
import { refuseDeepNesting, stripPasteArtifacts } from "../../config/text-file.ts";
import { nearest } from "../../model/nearest.ts";
import { messageOf } from "../../runtime/errors.ts";

const MAX_DETAILS_LENGTH = 256 * 1024;
const MAX_WARNINGS = 10;
const PREFIX = "discoveryDetails: ";
/** YAML's spellings of null. Every scalar is parsed as text, so that `0403` keeps its leading zero. */
const NULLS: readonly unknown[] = ["", "~", "null", "Null", "NULL"];
const CURLY_ADVICE = `curly quotes are read as text; use " or '`;

export const CURLY_QUOTE = /[‘’‚“”„]/;

export type Details<Entries extends v.ObjectEntries> = v.InferOutput<v.ObjectSchema<Entries, undefined>> & {
  /** Details that are valid but probably a mistake, such as an ignored key. */
  readonly warnings: readonly string[];
};

export const TextList = v.array(v.string("must be text"), "must be a list");

/** Accepts one of these words, ignoring case. */
export function oneOf<const Word extends string>(...words: Word[]): v.GenericSchema<string, Word> {
  const rule = `must be ${words.length > 2 ? `one of ${words.join(", ")}` : words.join(" or ")}`;
  const spelt = (text: string): string => words.find((word) => word.toLowerCase() === text.toLowerCase()) ?? text;
  return v.pipe(v.string(rule), v.transform(spelt), v.picklist(words, rule));
}

export const Flag = v.pipe(
  oneOf("true", "false"),
  v.transform((word) => word === "true"),
);

/** Reads null as `fallback`. */
export function orNull<Schema extends v.GenericSchema>(
  fallback: unknown,
  schema: Schema,
): v.GenericSchema<unknown, v.InferOutput<Schema>> {
  return v.pipe(
    v.unknown(),
    v.transform((value) => (NULLS.includes(value) ? fallback : value)),
    schema,
  );
}

/** A YAML map. Unknown keys are ignored, as in Akri. */
export function section<Entries extends v.ObjectEntries>(entries: Entries) {
  return orNull(
    {},
    v.object(entries, ({ input }) => (input === undefined ? "is missing" : "must be keys and values")),
  );
}

/**
 * Parses `discoveryDetails` as Akri does. The config's reader is not used, because it would treat an empty `action` and
 * unknown keys differently from Akri.
 */
export function parseDetails<Entries extends v.ObjectEntries>(text: string, entries: Entries): Details<Entries> {
  try {
    if (text.length > MAX_DETAILS_LENGTH) throw new Error(`is longer than ${MAX_DETAILS_LENGTH} characters`);
    try {
      return read(text, entries);
    } catch {
      // Clean up only after a failure. Changing a text that Akri accepts could change which devices it selects.
      return read(stripPasteArtifacts(text), entries);
    }
  } catch (error) {
    // Keep the first line only. The YAML parser's further lines quote the text.
    throw new Error(PREFIX + messageOf(error).replace(/:?\n.*/s, ""));
  }
}

function read<Entries extends v.ObjectEntries>(text: string, entries: Entries): Details<Entries> {
  refuseDeepNesting(text);
  // The parser's check for repeated keys takes quadratic time.
  const written = parse(text, { schema: "failsafe", uniqueKeys: false, logLevel: "error" }) ?? "";
  const result = v.safeParse(section(entries), written, { abortEarly: true });
  if (!result.success) throw new Error(describe(result.issues[0]));
  const warnings = likelyMistakes(written, result.output, Object.keys(entries)).take(MAX_WARNINGS);
  return { ...result.output, warnings: Array.from(warnings, (mistake) => PREFIX + mistake) };
}

export function isAboutDetails(message: string): boolean {
  return message.startsWith(PREFIX);
}

function describe(issue: v.BaseIssue<unknown>): string {
  const advice = typeof issue.input === "string" && CURLY_QUOTE.test(issue.input) ? `; ${CURLY_ADVICE}` : "";
  return [v.getDotPath(issue), `${issue.message}${advice}`].filter(Boolean).join(" ");
}

/** Warns of ignored keys and curly quotes. Either would make a filter silently exclude nothing. */
function* likelyMistakes(written: unknown, kept: unknown, known: readonly string[], path = ""): Generator<string> {
  if (!isCollection(written) || !isCollection(kept)) return;
  for (const [key, value] of Object.entries(written)) {
    const place = `${path}${key.slice(0, 80)}`;
    if (!Object.hasOwn(kept, key)) {
      const guess = nearest(key, [...known, ...Object.keys(kept)]);
      yield `${place} is ignored${guess ? `; did you mean ${guess}?` : ""}`;
    } else if (typeof value === "string" && CURLY_QUOTE.test(value.charAt(0))) yield `${place}: ${CURLY_ADVICE}`;
    else yield* likelyMistakes(value, kept[key], [], `${place}.`);
  }
}

function isCollection(value: unknown): value is Readonly<Record<string, unknown>> {
  return typeof value === "object" && value !== null;
}
