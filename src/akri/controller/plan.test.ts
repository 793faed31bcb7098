import { expect, test } from "bun:test";
import { JOB, POD, SPEC_HASH_ANNOTATION } from "./objects.ts";
import { plan } from "./plan.ts";

const NOW = Date.parse("2030-01-01T00:00:00Z");
const ago = (seconds) => new Date(NOW - seconds * 1000).toISOString();
const hashed = (hash) => ({ annotations: { [SPEC_HASH_ANNOTATION]: hash } });
const ownedBy = (uid) => ({ ownerReferences: [{ uid, controller: true }] });
const desired = { metadata: { name: "broker", labels: {}, ...hashed("new"), ...ownedBy("instance") } };
const object = (metadata, status) => ({ metadata: { ...desired.metadata, ...metadata }, status });
const stepsFor = (kind, actual, wanted = [desired]) =>
  plan(kind, wanted, [actual], NOW).map((step) => step.delayMs ?? step.do);

test.each([
  ["is as wanted", object({}, { phase: "Running" }), []],
  ["is Akri's", object({ annotations: undefined }), ["adopt"]],
  ["has lost its owner", object({ ownerReferences: undefined }), ["adopt"]],
  ["has an older spec", object(hashed("old")), ["replace"]],
  ["belongs to an earlier Instance of that name", object(ownedBy("earlier")), ["delete"]],
  ["is terminating", object({ ...ownedBy("earlier"), deletionTimestamp: ago(1) }), []],
  ["is for another node", object({ labels: { "akri.sh/target-node": "other" } }), ["delete"]],
  ["has another name", object({ name: "other" }), ["delete", "create"]],
  ["has ended", object({ creationTimestamp: ago(60) }, { phase: "Succeeded" }), ["delete"]],
  ["failed as it started", object({ creationTimestamp: ago(1) }, { phase: "Failed" }), [4000]],
  ["is starting", object({}, { phase: "Pending", startTime: ago(290) }), [10_000]],
  ["never started", object({}, { phase: "Pending", startTime: ago(300) }), ["delete"]],
  ["waits for a free slot", object({ creationTimestamp: ago(9000) }, { phase: "Pending" }), []],
])("a Pod that %s", (_, pod, steps) => {
  expect(stepsFor(POD, pod)).toEqual(steps);
});

test("a Job of an earlier generation still counts", () => {
  expect(stepsFor(JOB, object({ name: "earlier" }))).toEqual([]);
});

test("an orphan that nothing wants is left alone", () => {
  expect(stepsFor(POD, object({ ownerReferences: undefined }), [])).toEqual([]);
});
