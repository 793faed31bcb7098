import { readFileSync } from "node:fs";
import { join } from "node:path";
import { cdiName } from "../../src/akri/names.ts";
import { CONFIGURATION, type Configuration, INSTANCE, type Instance } from "../../src/akri/objects.ts";
import type { KubeClient } from "../../src/kube/client.ts";
import { controlledBy } from "../../src/kube/objects.ts";
import { BINARY, type Cluster } from "../rig/cluster.ts";

export const CONTROLLER = "devplugd-akri-controller";

const SHIPPED_UNIT = join(import.meta.dir, `../../systemd/${CONTROLLER}.service`);

/** Starts the shipped unit, or a copy of it under another name, with further flags. */
export async function startController(cluster: Cluster, flags = "", unit = CONTROLLER): Promise<void> {
  await cluster.run("install", "--compare", BINARY, "/usr/local/bin/devplugd");
  const text = readFileSync(SHIPPED_UNIT, "utf8").replace(/^ExecStart=.*/m, (line) => `${line} ${flags}`);
  cluster.write(`/etc/systemd/system/${unit}.service`, text);
  await cluster.systemctl("daemon-reload");
  await cluster.systemctl("restart", unit);
}

/** A PodSpec that runs in the rig. `container` adds to its one container. */
export function brokerPodSpec(container: object = {}): Record<string, unknown> {
  const command = ["sh", "-c", "trap exit TERM; until [ -e /dev/exit ]; do sleep 0.2; done"];
  return {
    hostNetwork: true,
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: 1,
    containers: [{ name: "broker", image: "localhost/busybox:rig", imagePullPolicy: "Never", command, ...container }],
  };
}

export const WITH_DEVICE = { resources: { limits: { "{{PLACEHOLDER}}": "1" } } };

export interface InstanceOptions {
  readonly hash: string;
  readonly node: string;
  readonly shared?: boolean;
  /** The slots that the node holds, by index. */
  readonly usage?: Readonly<Record<number, string>>;
}

/** Writes what Akri's agent on one node writes, with its three field managers. */
export async function serveAsAkri(
  client: KubeClient,
  configuration: Configuration,
  { hash, node, shared = false, usage = {} }: InstanceOptions,
): Promise<Instance> {
  const { namespace, name: configurationName, uid } = configuration.metadata;
  const ref = { namespace, name: `${configurationName}-${hash}` };
  const fixed = { configurationName, cdiName: cdiName(configurationName, hash), shared };
  const spec = { ...fixed, capacity: configuration.spec?.capacity ?? 1, nodes: [node], deviceUsage: {} };
  const ownerReferences = [controlledBy(CONFIGURATION, configuration)];
  const finalizers = [node];
  await client.apply(
    CONFIGURATION,
    { metadata: { namespace, name: configurationName, uid, finalizers } },
    `${node}-fin`,
  );
  await client.apply(INSTANCE, { metadata: { ...ref, ownerReferences }, spec }, node);
  await client.apply(INSTANCE, { metadata: { ...ref, finalizers } }, `${node}-fin`);
  const deviceUsage = Object.fromEntries(Object.entries(usage).map(([slot, value]) => [`${ref.name}-${slot}`, value]));
  return client.apply(INSTANCE, { metadata: ref, spec: { deviceUsage } }, `dp-${node}`);
}

/** Counts the API server's write requests, failed ones included, for the kinds that the controller manages. */
export async function writeCount(cluster: Cluster): Promise<number> {
  const writes =
    /^apiserver_request_total\{.*resource="(?:pods|jobs|services|instances|configurations)",.*subresource="",verb="(?!GET|LIST|WATCH).*\} (\S+)$/gm;
  const metrics = await cluster.run("kubectl", "get", "--raw", "/metrics");
  return [...metrics.matchAll(writes)].reduce((sum, [, count]) => sum + Number(count), 0);
}
