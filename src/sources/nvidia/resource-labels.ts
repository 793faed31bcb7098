import type { ResourceSpec } from "../../config/config.ts";
import { NVIDIA_DOMAIN } from "../../model/names.ts";
import type { GpuSnapshot } from "./gpu.ts";
import { type MachineFacts, readMachineFacts } from "./machine-facts.ts";
import { type NodeLabels, nodeLabels, type Sharing } from "./node-labels.ts";
import { profileName } from "./selection.ts";

/** Sysfs is read again only when the driver reports something new, since a read of its PCI config wakes a GPU. */
const factsBySnapshot = new WeakMap<GpuSnapshot, MachineFacts>();

/** The labels that GPU Feature Discovery gives a node whose plugin serves these resources. */
export async function labelsOfResources(
  specs: readonly ResourceSpec[],
  snapshot: GpuSnapshot,
  sys: string,
): Promise<NodeLabels> {
  const addresses = snapshot.gpus.map(({ pciAddress }) => pciAddress);
  const facts = factsBySnapshot.get(snapshot) ?? (await readMachineFacts(sys, addresses));
  factsBySnapshot.set(snapshot, facts);
  // The agent's unit lacks CAP_SYS_ADMIN, so there it goes by the driver's word.
  const isTold = snapshot.gpus.every(({ isVgpu }) => isVgpu !== undefined);
  const vgpu = facts.vgpu ?? (isTold ? { isPresent: snapshot.gpus.some(({ isVgpu }) => isVgpu) } : undefined);

  const sharingOf = (name: string): Sharing | undefined => {
    const spec = resourceFor(name, specs);
    if (!spec || spec.replicas < 2) return undefined;
    const strategy = spec.nvidia?.mpsRoot ? "mps" : "time-slicing";
    return { replicas: spec.replicas, strategy, isRenamed: spec.name !== NVIDIA_DOMAIN + name };
  };
  const mig = resourceFor("gpu", specs)?.nvidia?.mig ?? "mixed";
  return nodeLabels(
    snapshot,
    { ...facts, vgpu },
    { mig, usesMps: specs.some(({ nvidia }) => nvidia?.mpsRoot), sharingOf },
  );
}

/** The resource that offers `gpu`, or `mig-` and a profile. Of several, the one under NVIDIA's name counts. */
function resourceFor(name: string, specs: readonly ResourceSpec[]): ResourceSpec | undefined {
  const offering = specs
    .filter(({ nvidia }) => name === (nvidia?.migProfile ? `mig-${profileName(nvidia.migProfile)}` : "gpu"))
    .sort((one, other) => (one.name < other.name ? -1 : 1));
  return offering.find((spec) => spec.name.replace(/\.shared$/, "") === NVIDIA_DOMAIN + name) ?? offering[0];
}
