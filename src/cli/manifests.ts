import { stringify } from "yaml";
import { akriManifests } from "../akri/manifests.ts";
import { print } from "./output.ts";
import type { ExitStatus } from "./program.ts";

const SETS = { akri: akriManifests };

export async function manifests(options: { readonly namespace: string }, set: keyof typeof SETS): Promise<ExitStatus> {
  // kubectl reads YAML 1.1, in which a namespace called "no" has to be quoted.
  const documents = SETS[set](options.namespace).map((object) =>
    stringify(object, { version: "1.1", aliasDuplicateObjects: false }),
  );
  print(...documents.join("---\n").trimEnd().split("\n"));
  return 0;
}
