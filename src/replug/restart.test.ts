import { expect, test } from "bun:test";
import { graceSecondsFor } from "./restart.ts";

const graceFor =
  (spec, metadata = {}) =>
  () =>
    graceSecondsFor(
      { metadata: { uid: "u", ...metadata }, spec: { containers: [{ name: "main" }], ...spec } },
      { podUid: "u", container: "main" },
    );
const asInit = (settings) => ({ containers: [], initContainers: [{ name: "main", ...settings }] });

test.each([
  ["Always", { restartPolicy: "Always", terminationGracePeriodSeconds: 3 }, 3],
  ["a long grace period", { restartPolicy: "Always", terminationGracePeriodSeconds: 600 }, 10],
  ["OnFailure, where a clean exit would be the end", { restartPolicy: "OnFailure" }, 0],
  ["an init container", { restartPolicy: "Always", ...asInit() }, 0],
  ["a sidecar", { restartPolicy: "Never", ...asInit({ restartPolicy: "Always" }) }, 10],
])("a container is stopped with the right grace: %s", (_, spec, seconds) => expect(graceFor(spec)()).toBe(seconds));

test.each([
  ["Never", { restartPolicy: "Never" }, {}],
  ["its own Never", { restartPolicy: "Always", containers: [{ name: "main", restartPolicy: "Never" }] }, {}],
  ["a pod that is being deleted", { restartPolicy: "Always" }, { deletionTimestamp: "2026-01-01T00:00:00Z" }],
  ["another pod of that name", { restartPolicy: "Always" }, { uid: "other" }],
])("a container is not stopped: %s", (_, spec, metadata) => expect(graceFor(spec, metadata)).toThrow());
