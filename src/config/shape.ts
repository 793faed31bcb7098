import { distance } from "fastest-levenshtein";
import type { GenericSchema } from "valibot";
import { nearest } from "../model/nearest.ts";

/** The parts of a Valibot schema that say what a value should look like. */
export type Shape =
  | { readonly type: "optional"; readonly wrapped: Shape }
  | { readonly type: "array"; readonly item: Shape }
  | { readonly type: "strict_object"; readonly entries: Readonly<Record<string, Shape>> }
  | { readonly type: "record"; readonly value: Shape }
  | { readonly type: "union"; readonly options: readonly Shape[] }
  | { readonly type: "picklist"; readonly options: readonly string[] }
  | { readonly type: "string" | "number" | "boolean" };

export function shapeOf(schema: GenericSchema): Shape {
  return schema as unknown as Shape;
}

/** What was probably meant by a key that is none of the `valid` ones at its place in `root`. */
export function adviceOn(key: string, valid: readonly string[], root: Shape): string | undefined {
  const [homes, guess] = [homesOf(key, root), nearest(key, valid)];
  if (guess && (homes.length === 0 || distance(key, guess) === 1)) return `did you mean "${guess}"?`;
  return homes.length > 0 ? `it belongs in ${homes.join(" or ")}` : undefined;
}

/** Every place in the schema where `key` is valid, such as `resources[]`. */
function homesOf(key: string, shape: Shape, place = ""): string[] {
  switch (shape.type) {
    case "optional":
      return homesOf(key, shape.wrapped, place);
    case "array":
      return homesOf(key, shape.item, `${place}[]`);
    case "union":
      return shape.options.flatMap((option) => homesOf(key, option, place));
    case "strict_object":
      return Object.entries(shape.entries).flatMap(([name, entry]) => [
        ...(name === key ? [place || "the top level"] : []),
        ...homesOf(key, entry, place ? `${place}.${name}` : name),
      ]);
    default:
      return [];
  }
}
