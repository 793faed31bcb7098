import { readFileSync } from "node:fs";
import { brokerPodSpec, CONTROLLER, startController, WITH_DEVICE, writeCount } from "../../e2e/akri/controller.ts";
import { setUpAkri } from "../../e2e/akri/setup.ts";
import type { Cluster } from "../../e2e/rig/cluster.ts";
import { cpuSecondsOf } from "../../e2e/rig/usage.ts";
import { POD, SERVICE } from "../../src/akri/controller/objects.ts";
import { cdiName, instanceHash, instanceName } from "../../src/akri/names.ts";
import { CONFIGURATION, INSTANCE } from "../../src/akri/objects.ts";
import type { KubeClient } from "../../src/kube/client.ts";
import { NODE } from "../../src/kube/node.ts";
import { controlledBy } from "../../src/kube/objects.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { type Bench, repeat, report } from "./figures.ts";

const NODES = 100;
const CONFIGURATIONS = 10;
const INSTANCES = NODES * CONFIGURATIONS;
/** A Pod and a Service for each Instance, and a Service for each Configuration. */
const OBJECTS = 2 * INSTANCES + CONFIGURATIONS;
const IDLE_SECONDS = 30;
const NAMESPACE = "default";

/** Nodes with no kubelet, each of which has one device of every Configuration. */
async function populate(admin: KubeClient): Promise<void> {
  const nodes = Array.from({ length: NODES }, (_, index) => `simulated-${index}`);
  const status = { conditions: [{ type: "Ready", status: "True" }] };
  await Promise.all(nodes.map((name) => admin.create(NODE, { metadata: { name, labels: { simulated: "" } }, status })));
  // Headless, since the rig has only 254 addresses for Services.
  const service = { clusterIP: "None", ports: [{ port: 80 }] };
  const brokerSpec = { brokerPodSpec: brokerPodSpec(WITH_DEVICE) };
  await repeat(CONFIGURATIONS, async (index) => {
    const name = `sensor-${index}`;
    const configuration = await admin.create(CONFIGURATION, {
      metadata: { namespace: NAMESPACE, name },
      spec: { brokerSpec, instanceServiceSpec: service, configurationServiceSpec: service },
    });
    const ownerReferences = [controlledBy(CONFIGURATION, configuration)];
    await Promise.all(
      nodes.map((node) => {
        const hash = instanceHash("sensor", node);
        return admin.create(INSTANCE, {
          metadata: { namespace: NAMESPACE, name: instanceName(name, hash), ownerReferences },
          spec: { configurationName: name, cdiName: cdiName(name, hash), capacity: 1, nodes: [node] },
        });
      }),
    );
  });
}

async function clear(cluster: Cluster): Promise<void> {
  await cluster.systemctl("stop", CONTROLLER);
  const [core, akri] = ["/api/v1", "/apis/akri.sh/v0"].map((api) => `${api}/namespaces/${NAMESPACE}`);
  const made = "?labelSelector=controller%3Dakri.sh";
  const collections = [`${core}/pods${made}`, `${core}/services${made}`, `${akri}/instances`, `${akri}/configurations`];
  for (const path of [...collections, "/api/v1/nodes?labelSelector=simulated"]) {
    await cluster.run("kubectl", "delete", "--raw", path);
  }
}

async function peakResidentMiB(cluster: Cluster): Promise<number> {
  const status = readFileSync(
    cluster.path(`/proc/${await cluster.unitProperty(CONTROLLER, "MainPID")}/status`),
    "utf8",
  );
  return Number(/VmHWM:\s+(\d+)/.exec(status)?.[1]) / 1024;
}

export const akriController: Bench = async (cluster) => {
  const { admin, list } = await setUpAkri(cluster);
  await populate(admin);
  const [log, writesAtStart] = [await cluster.follow(CONTROLLER), await writeCount(cluster)];

  const start = performance.now();
  await startController(cluster);
  await eventually(async () => {
    await Bun.sleep(500);
    const created = (await log()).match(/^created /gm)?.length ?? 0;
    if (created < OBJECTS) throw new Error(`only ${created} of ${OBJECTS} objects were created`);
  }, 300_000);
  const seconds = (performance.now() - start) / 1000;
  const found = (await Promise.all([POD, SERVICE].map((kind) => list(kind, "controller=akri.sh")))).flat().length;
  if (found !== OBJECTS) throw new Error(`there are ${found} objects, not ${OBJECTS}`);

  const writes = await writeCount(cluster);
  await Bun.sleep(IDLE_SECONDS * 1000);
  const what = `Controller, ${INSTANCES} Instances`;
  report(`${what}: start to ${OBJECTS} Pods and Services`, `${seconds.toFixed(1)} s`);
  report(`${what}: writes to get there`, String(writes - writesAtStart));
  report(`${what}: writes in the next ${IDLE_SECONDS} s`, String((await writeCount(cluster)) - writes));
  report(`${what}: CPU time in all`, `${cpuSecondsOf(cluster, CONTROLLER).toFixed(1)} s`);
  report(`${what}: peak resident MiB`, (await peakResidentMiB(cluster)).toFixed(1));
  await clear(cluster);
};
