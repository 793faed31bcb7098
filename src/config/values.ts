import * as v from "valibot";
import { messageOf } from "../runtime/errors.ts";

/** Documents a key, for the JSON Schema. */
export function about<Schema extends v.GenericSchema>(
  description: string,
  schema: Schema,
): v.SchemaWithPipe<readonly [Schema, v.DescriptionAction<v.InferOutput<Schema>, string>]> {
  return v.pipe(schema, v.description(description));
}

/** Refuses a value for which `errorOf` returns a message or throws. */
export function unless<T>(errorOf: (value: T) => string | undefined): v.RawCheckAction<T> {
  return v.rawCheck<T>(({ dataset, addIssue }) => {
    if (!dataset.typed) return;
    try {
      const message = errorOf(dataset.value);
      if (message !== undefined) addIssue({ message });
    } catch (error) {
      addIssue({ message: messageOf(error) });
    }
  });
}

export function wholeNumber(min: number, max: number): v.GenericSchema<number> {
  const message = `must be a whole number from ${min} to ${max}`;
  return v.pipe(v.number(), v.integer(message), v.minValue(min, message), v.maxValue(max, message));
}

export function listOf<Item extends v.GenericSchema>(
  item: Item,
): v.GenericSchema<v.InferInput<Item>[], v.InferOutput<Item>[]> {
  return v.pipe(v.array(item), v.minLength(1, "is empty"));
}

export const AbsolutePath = v.pipe(
  v.string(),
  v.trim(),
  v.regex(/^\//, "must be an absolute path"),
  v.maxLength(4095, "is longer than a path can be"),
  unless((path) => (/\p{Cc}/u.test(path) ? "must not contain control characters" : undefined)),
);

export const EnvName = v.pipe(v.string(), v.regex(/^[A-Za-z_][\w.-]*$/, "is not a valid name for a variable"));
