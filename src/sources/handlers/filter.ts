import * as v from "valibot";
import { oneOf, orNull, section, TextList } from "./details.ts";

const Filter = section({ items: TextList, action: v.optional(oneOf("Include", "Exclude"), "Include") });

type Filter = v.InferOutput<typeof Filter>;

export const OptionalFilter = v.optional(orNull(undefined, v.optional(Filter)));

/** Whether a device passes the filter. It matches if any of its values is listed. Undefined values are unknown. */
export function admits(filter: Filter | undefined, values: readonly string[] | undefined): boolean {
  if (!filter) return true;
  // A device that does not report its address must not pass a filter that might exclude it.
  if (!values) return filter.action === "Exclude" && filter.items.length === 0;
  return values.some((value) => filter.items.includes(value)) === (filter.action === "Include");
}

export function admitsAnyCase(filter: Filter | undefined, value: string | undefined): boolean {
  const lowered = filter && { ...filter, items: filter.items.map((item) => item.toLowerCase()) };
  return admits(lowered, value === undefined ? undefined : [value.toLowerCase()]);
}
