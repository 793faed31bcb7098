import { stringify } from "yaml";
import { akriManifests } from "../akri/manifests.ts";
import { clusterManifests } from "../cluster/manifests.ts";
import { loadConfig } from "../config/load.ts";
import { draManifests } from "../dra/manifests.ts";
import { InputError } from "../runtime/errors.ts";
import { type ExitStatus, print } from "./output.ts";

interface ManifestsOptions {
  readonly namespace: string;
  readonly readSecrets?: readonly string[];
  readonly resource?: readonly string[];
  readonly config?: string;
}

const SETS = {
  akri: ({ namespace, readSecrets }: ManifestsOptions): object[] => akriManifests(namespace, readSecrets),
  cluster: clusterManifests,
  async dra({ namespace, config, resource }: ManifestsOptions): Promise<object[]> {
    const names =
      resource ?? (await loadConfig(config)).resources.flatMap(({ name, api }) => (api === "dra" ? name : []));
    if (names.length === 0) throw new InputError("No resource in the config has api: dra; name one with --resource.");
    return draManifests(namespace, names);
  },
};

export async function manifests(options: ManifestsOptions, set: keyof typeof SETS): Promise<ExitStatus> {
  if (options.readSecrets && set !== "akri") throw new InputError("--read-secrets goes with akri only.");
  if (options.resource && set !== "dra") throw new InputError("--resource goes with dra only.");
  print(
    ...toYaml(await SETS[set](options))
      .trimEnd()
      .split("\n"),
  );
  return 0;
}

/** kubectl reads YAML 1.1, in which a namespace called "no" has to be quoted. */
export function toYaml(objects: readonly object[]): string {
  return objects.map((object) => stringify(object, { version: "1.1", aliasDuplicateObjects: false })).join("---\n");
}
