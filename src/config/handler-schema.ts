import * as v from "valibot";
import { HandlerName } from "../model/discovered.ts";
import { AbsolutePath, about, unless, wholeNumber } from "./values.ts";

export const DEFAULT_GRACE_SECONDS = 300;

const PropertyName = v.pipe(
  v.string(),
  v.regex(/^[A-Za-z_]\w*$/, "must be letters, digits and _, with no digit first"),
);

export const HandlerSource = v.pipe(
  v.strictObject({
    name: about("The name that the handler registers under.", HandlerName),
    details: about("Text for the handler, as Akri's discoveryDetails.", v.optional(v.string(), "")),
    properties: about("Values for the handler.", v.optional(v.record(PropertyName, v.string()), {})),
    secretFiles: about(
      "Further properties, each read from a file, and kept from pods and logs.",
      v.optional(v.record(PropertyName, AbsolutePath), {}),
    ),
  }),
  unless(({ properties, secretFiles }) => {
    const twice = Object.keys(secretFiles).find((name) => Object.hasOwn(properties, name));
    return twice && `has ${twice} in both properties and secretFiles`;
  }),
);

export type HandlerSource = v.InferOutput<typeof HandlerSource>;

export const HandlersSchema = v.strictObject({
  graceSeconds: about(
    `How long devices outlast the external handler that listed them. Default: ${DEFAULT_GRACE_SECONDS}.`,
    v.optional(wholeNumber(1, 86_400)),
  ),
});
