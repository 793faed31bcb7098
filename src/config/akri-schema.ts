import * as v from "valibot";
import { ON_REPLUG } from "../model/replug.ts";
import { NETWORK_ENTRIES } from "./network-schema.ts";
import { AbsolutePath, about, listOf } from "./values.ts";

/** Device nodes that would give a pod control of the whole machine. */
export const WITHHELD_DEVICES = ["/dev/mem", "/dev/kmem", "/dev/port"] as const;

const Namespace = v.pipe(
  v.string(),
  v.trim(),
  v.regex(/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/, "is not the name of a namespace"),
);

export const NodeName = v.pipe(
  v.string(),
  v.trim(),
  v.regex(/^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$/, "must be the node's name as kubectl get nodes shows it"),
);

export const AkriSchema = v.strictObject({
  namespaces: about("Serve only the Configurations in these. Default: all.", v.optional(listOf(Namespace))),
  propertyNamespaces: about(
    "Namespaces whose Secrets and ConfigMaps any Configuration may use, beside its own.",
    v.optional(v.array(Namespace)),
  ),
  allowDevices: about(
    "Device files that are withheld from Configurations unless named here.",
    v.optional(v.array(v.picklist(WITHHELD_DEVICES))),
  ),
  debugEcho: v.optional(
    v.strictObject({
      shared: about(
        "Whether all nodes see the same debugEcho devices. Default: DEBUG_ECHO_INSTANCES_SHARED, else false.",
        v.optional(v.boolean()),
      ),
      availabilityFile: about(
        "The devices are gone while this file contains OFFLINE. Default: /tmp/debug-echo-availability.txt.",
        v.optional(AbsolutePath),
      ),
    }),
  ),
  onReplug: about("As a resource's key of that name, for every Instance.", v.optional(v.picklist(ON_REPLUG))),
  ...NETWORK_ENTRIES,
});

export type AkriSettings = v.InferOutput<typeof AkriSchema>;
