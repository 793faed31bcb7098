import * as v from "valibot";
import { parse } from "yaml";
import { refuseDeepNesting } from "../../config/text-file.ts";
import { messageOf } from "../../runtime/errors.ts";

const MAX_DETAILS_LENGTH = 256 * 1024;

/** Every scalar arrives as text, so that `0403` in a list of names stays as it was typed. */
export const Flag = v.pipe(
  v.string("must be true or false"),
  v.regex(/^(true|false)$/i, "must be true or false"),
  v.transform((text) => text.toLowerCase() === "true"),
);

export const TextList = v.array(v.string("must be text"), "must be a list");

/** Reads `discoveryDetails`. As in Akri, keys that the schema does not have are ignored. */
export function parseDetails<Entries extends v.ObjectEntries>(
  details: string,
  entries: Entries,
): v.InferOutput<v.ObjectSchema<Entries, undefined>> {
  try {
    if (details.length > MAX_DETAILS_LENGTH) throw new Error(`is longer than ${MAX_DETAILS_LENGTH} characters`);
    refuseDeepNesting(details);
    // The parser's check for repeated keys takes quadratic time.
    const value = parse(details, { schema: "failsafe", uniqueKeys: false, logLevel: "error" }) || {};
    const schema = v.object(entries, ({ input }) => (input === undefined ? "is missing" : "must be keys and values"));
    const result = v.safeParse(schema, value, { abortEarly: true });
    if (result.success) return result.output;
    const [issue] = result.issues;
    throw new Error([v.getDotPath(issue), issue.message].filter(Boolean).join(" "));
  } catch (error) {
    // The lines after the first quote the text.
    throw new Error(`discoveryDetails: ${messageOf(error).replace(/:?\n.*/s, "")}`);
  }
}
