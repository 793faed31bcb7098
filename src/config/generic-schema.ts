import * as v from "valibot";
import { isGoGlob } from "../model/go-glob.ts";
import { hexadecimal } from "./hardware-schema.ts";
import { AbsolutePath, about, unless, wholeNumber } from "./values.ts";

export const MAX_COUNT = 1_000_000;

const PathEntry = v.strictObject({
  path: about(
    "A path, or a glob as Go reads it.",
    v.pipe(
      AbsolutePath,
      unless((path) => (isGoGlob(path) ? undefined : "has a [ or \\ that is not complete")),
    ),
  ),
  mountPath: about("Where it appears; a directory if it ends in a slash. Default: the match.", v.optional(v.string())),
  type: about(
    "None passes nothing, but is part of the ID.",
    v.optional(v.picklist(["Device", "Mount", "None"]), "Device"),
  ),
  permissions: about("For a Device: read, write, mknod.", v.optional(v.string(), "mrw")),
  readOnly: about("For a Mount.", v.optional(v.boolean(), false)),
  limit: about(
    "How often each match may be reused to pair with a longer list.",
    v.optional(wholeNumber(1, MAX_COUNT), 1),
  ),
  optional: about("With no match, leave this path out rather than the whole group.", v.optional(v.boolean(), false)),
});

const UsbEntry = v.strictObject({
  vendor: hexadecimal(4, "the part before the colon in lsusb"),
  product: hexadecimal(4, "the part after the colon in lsusb"),
  serial: v.optional(v.string()),
});

export const GenericGroup = v.pipe(
  v.strictObject({
    count: about("How many containers may share each device.", v.optional(wholeNumber(1, MAX_COUNT), 1)),
    paths: about("A device is one match of each.", v.optional(v.array(PathEntry), [])),
    usb: about("All matches of all of these are one device.", v.optional(v.array(UsbEntry), [])),
  }),
  unless(({ paths, usb }) => (paths.length > 0 && usb.length > 0 ? "has paths and usb; a group takes one" : undefined)),
);

export type GenericGroup = v.InferOutput<typeof GenericGroup>;
