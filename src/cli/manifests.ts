import { stringify } from "yaml";
import { akriManifests } from "../akri/manifests.ts";
import { loadConfig } from "../config/load.ts";
import { draManifests } from "../dra/manifests.ts";
import { InputError } from "../runtime/errors.ts";
import { type ExitStatus, print } from "./output.ts";

interface ManifestsOptions {
  readonly namespace: string;
  readonly readSecrets?: readonly string[];
  readonly config?: string;
}

const SETS = {
  akri: ({ namespace, readSecrets }: ManifestsOptions): object[] => akriManifests(namespace, readSecrets),
  async dra({ namespace, config, readSecrets }: ManifestsOptions): Promise<object[]> {
    if (readSecrets) throw new InputError("--read-secrets goes with akri only.");
    const names = (await loadConfig(config)).resources.flatMap(({ name, api }) => (api === "dra" ? name : []));
    if (names.length === 0) throw new InputError("No resource in the config has api: dra.");
    return draManifests(namespace, names);
  },
};

export async function manifests(options: ManifestsOptions, set: keyof typeof SETS): Promise<ExitStatus> {
  // kubectl reads YAML 1.1, in which a namespace called "no" has to be quoted.
  const documents = (await SETS[set](options)).map((object) =>
    stringify(object, { version: "1.1", aliasDuplicateObjects: false }),
  );
  print(...documents.join("---\n").trimEnd().split("\n"));
  return 0;
}
