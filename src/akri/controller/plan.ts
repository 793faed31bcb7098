import { controllerOf, type Kind } from "../../kube/objects.ts";
import type { DesiredObject } from "./desired.ts";
import { type Dependent, hasEnded, JOB, NODE_LABEL, SPEC_HASH_ANNOTATION } from "./objects.ts";

/** A broker that fails as it starts is replaced no faster than this. */
const MIN_LIFETIME_MS = 5000;
const MAX_PENDING_MS = 5 * 60_000;

export type Step =
  | { readonly do: "create"; readonly desired: DesiredObject }
  | { readonly do: "adopt" | "replace"; readonly desired: DesiredObject; readonly object: Dependent }
  | { readonly do: "delete"; readonly object: Dependent; readonly cause: string }
  | { readonly do: "wait"; readonly delayMs: number };

/** The next steps that bring one owner's objects of one kind to the desired state. `now` is wall-clock time. */
export function plan(kind: Kind, wanted: readonly DesiredObject[], actual: readonly Dependent[], now: number): Step[] {
  const steps: Step[] = [];
  const missing = new Set(wanted);
  for (const object of actual) {
    const desired = wanted.find((candidate) => isFor(kind, candidate, object));
    if (desired) missing.delete(desired);
    if (object.metadata.deletionTimestamp) continue;
    const step = desired ? updateStep(desired, object, now) : deleteStep(object, wanted);
    if (step) steps.push(step);
  }
  // Waits for a name that is still in use. The deletion of its object causes another reconcile.
  const taken = new Set(actual.map(({ metadata }) => metadata.name));
  for (const desired of missing) if (!taken.has(desired.metadata.name)) steps.push({ do: "create", desired });
  return steps;
}

function isFor(kind: Kind, { metadata: wanted }: DesiredObject, object: Dependent): boolean {
  const owner = controllerOf(object);
  if (owner && owner.uid !== wanted.ownerReferences[0]?.uid) return false;
  // A Job's name is not compared: it contains the Configuration's generation, which every edit raises.
  if (kind === JOB) return true;
  return object.metadata.name === wanted.name && object.metadata.labels?.[NODE_LABEL] === wanted.labels[NODE_LABEL];
}

function deleteStep(object: Dependent, wanted: readonly DesiredObject[]): Step | undefined {
  // An object with no owner was orphaned on purpose, so it stays unless its name is needed.
  const isKept = !controllerOf(object) && !wanted.some(({ metadata }) => metadata.name === object.metadata.name);
  return isKept ? undefined : { do: "delete", object, cause: "it is no longer wanted" };
}

function updateStep(desired: DesiredObject, object: Dependent, now: number): Step | undefined {
  const { annotations, creationTimestamp = "" } = object.metadata;
  const hash = annotations?.[SPEC_HASH_ANNOTATION];
  if (!hash || !controllerOf(object)) return { do: "adopt", desired, object };
  if (hash !== desired.metadata.annotations[SPEC_HASH_ANNOTATION]) return { do: "replace", desired, object };

  const deleteAt = (time: number, cause: string): Step =>
    time > now ? { do: "wait", delayMs: time - now } : { do: "delete", object, cause };
  if (hasEnded(object)) return deleteAt(Date.parse(creationTimestamp) + MIN_LIFETIME_MS, "it has ended");
  const { phase, startTime } = object.status ?? {};
  if (phase === "Pending" && startTime) return deleteAt(Date.parse(startTime) + MAX_PENDING_MS, "it did not start");
  return undefined;
}
