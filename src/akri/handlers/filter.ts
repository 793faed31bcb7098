import * as v from "valibot";
import { TextList } from "./details.ts";

/** Details are read with every scalar as text, so YAML's ways to say "nothing" arrive as these. */
const NULLS: readonly unknown[] = ["", "~", "null", "Null", "NULL"];

/** Keys and values in `discoveryDetails`. Null stands for none of either. */
export function section<Entries extends v.ObjectEntries>(entries: Entries) {
  return v.pipe(
    v.unknown(),
    v.transform((value) => (NULLS.includes(value) ? {} : value)),
    v.object(entries, ({ input }) => (input === undefined ? "is missing" : "must be keys and values")),
  );
}

const FilterSection = section({
  items: TextList,
  action: v.optional(v.picklist(["Include", "Exclude"], "must be Include or Exclude"), "Include"),
});

export type Filter = v.InferOutput<typeof FilterSection>;

export const OptionalFilter = v.optional(
  v.pipe(
    v.unknown(),
    v.transform((value) => (NULLS.includes(value) ? undefined : value)),
    v.optional(FilterSection),
  ),
);

/** Whether a device with these values passes. One listed value decides. Undefined means that they are unknown. */
export function admits(filter: Filter | undefined, values: readonly string[] | undefined): boolean {
  if (!filter) return true;
  // A device that withholds its address must not slip past an Exclude.
  if (!values) return filter.action === "Exclude" && filter.items.length === 0;
  return values.some((value) => filter.items.includes(value)) === (filter.action === "Include");
}

export function admitsAnyCase(filter: Filter | undefined, value: string | undefined): boolean {
  const lowered = filter && { ...filter, items: filter.items.map((item) => item.toLowerCase()) };
  return admits(lowered, value === undefined ? undefined : [value.toLowerCase()]);
}
