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

/** Suggests the nearest of the `valid` keys, or says where in the schema `root` the key belongs. */
export function hintForUnknownKey(key: string, valid: readonly string[], root: Shape): string | undefined {
  const [places, guess] = [validPlacesOf(key, root), nearest(key, valid)];
  if (guess && (places.length === 0 || distance(key, guess) === 1)) return `did you mean "${guess}"?`;
  return places.length > 0 ? `it belongs in ${places.join(" or ")}` : undefined;
}

/** Every place in the schema where `key` is valid, such as `resources[]`. */
function validPlacesOf(key: string, shape: Shape, place = ""): string[] {
  switch (shape.type) {
    case "optional":
      return validPlacesOf(key, shape.wrapped, place);
    case "array":
      return validPlacesOf(key, shape.item, `${place}[]`);
    case "union":
      return shape.options.flatMap((option) => validPlacesOf(key, option, place));
    case "strict_object":
      return Object.entries(shape.entries).flatMap(([name, entry]) => [
        ...(name === key ? [place || "the top level"] : []),
        ...validPlacesOf(key, entry, place ? `${place}.${name}` : name),
      ]);
    default:
      return [];
  }
}
