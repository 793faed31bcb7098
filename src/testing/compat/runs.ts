import { appendFileSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { create, fromBinary, toBinary, toJson } from "@bufbuild/protobuf";
import { ContainerAllocateResponseSchema } from "../../rpc/gen/deviceplugin/v1beta1_pb.ts";
import {
  DiscoverRequestSchema,
  DiscoverResponseSchema,
  Registration as HandlerRegistration,
} from "../../rpc/gen/discovery/v0_pb.ts";
import { DRAPlugin, NodePrepareResourcesResponseSchema } from "../../rpc/gen/dra/v1_pb.ts";
import { Registration as PluginRegistration } from "../../rpc/gen/pluginregistration/v1_pb.ts";
import { call, openClient, serve } from "../../standin/grpc.ts";
import { eventually } from "../eventually.ts";
import { setOf } from "./differences.ts";
import { httpOf, outputsOf, valuesOf } from "./interfaces.ts";
import { CompatNode } from "./node.ts";
import { readTree } from "./tree.ts";

const AGENT_ROUTES = ["/metrics", "/healthz", "/health", "/readyz"];
const CHECKPOINT = "device-plugins/kubelet_internal_checkpoint";

export interface Run {
  readonly executable: string;
  /** The release's folder. */
  readonly release: string;
  /** Calls `look` until the result has settled, then records it as the golden file `name`, or compares it with that. */
  readonly observe: (name: string, look: () => Promise<object>) => Promise<void>;
}

const read = (release: string, name: string) => JSON.parse(readFileSync(join(release, name), "utf8"));

/** The commands that need no agent. */
export async function commandLine({ executable, release, observe }: Run): Promise<void> {
  await using node = new CompatNode(executable, release, read(release, "machine.json"));
  await node.kubelet.start();
  const [commands, outputs] = await Promise.all([valuesOf(node), outputsOf(node, node.scenario.alone)]);
  await observe("commands", async () => JSON.parse(JSON.stringify(commands)));
  await observe("outputs", async () => node.normalise(outputs));
}

/** An agent with no stored files serves the scenario's pods and claims. Gives what it leaves for the next release. */
export async function firstStart({ executable, release, observe }: Run) {
  await using node = new CompatNode(executable, release, read(release, "machine.json"));
  const { kubelet, api, scenario } = node;
  const see = observer(node, observe);
  api.open(scenario.objects);
  await kubelet.start();
  const stop = node.start("run");
  const requests = await listenAsHandler(node, scenario.handler.devices);
  const registration = { name: scenario.handler.name, endpoint: node.path("handler.sock") };
  await eventually(() =>
    callOnce(
      node.path("handlers/agent-registration.sock"),
      HandlerRegistration.method.registerDiscoveryHandler,
      registration,
    ),
  );
  const drivers = await registerDrivers(node);
  await see("first-start/offered", async () => ({
    lists: listsOf(node),
    slices: slicesOf(node),
    requests,
    ...filesOf(node),
  }));

  const replies = await prepareClaims(node, drivers);
  for (const [pod, { resource, amount }] of Object.entries(scenario.pods)) {
    const { ids, reply } = await kubelet.admit(pod, resource, amount);
    replies[pod] = { resource, ids, ...toJson(ContainerAllocateResponseSchema, reply) };
  }
  appendFileSync(node.path("driver/kmsg"), scenario.kernelLog);
  const refusal = await kubelet.allocate(scenario.refused, ["unknown"]).catch(({ code }) => ({ code }));
  await see("first-start/allocated", async () => ({
    replies,
    refusal,
    lists: listsOf(node),
    ...filesOf(node),
    akri: instancesOf(node),
  }));
  await see("first-start/reports", async () => ({
    outputs: await outputsOf(node, scenario.beside),
    ...(await httpOf(node.port, AGENT_ROUTES)),
  }));
  await stop();

  // It takes over the agent's port.
  node.start(`akri-controller --kubeconfig ${node.path("kubeconfig")} --listen 127.0.0.1:${node.port}`);
  await see("first-start/akri-controller", async () => ({
    brokers: byName([...api.all("Pod"), ...api.all("Service")], ({ metadata, spec }) => ({
      labels: metadata.labels,
      spec,
    })),
    leases: setOf(api.all("Lease").map(({ metadata }) => `${metadata.namespace}/${metadata.name}`)),
    ...(await httpOf(node.port, ["/metrics", "/healthz"])),
  }));
  return node.contract({
    state: readTree(node.path("state")),
    checkpoint: readTree(node.path("kubelet"))[CHECKPOINT],
    objects: api.all().filter(({ kind }) => !["Pod", "Service", "Lease", "Event"].includes(kind)),
  });
}

/**
 * The build starts, as after a reboot, on the files that the release stored. At first those are all it has: the API
 * server does not answer, kubelet lists no pods, and the handler neither registers nor sends a list.
 */
export async function afterReboot({ executable, release, observe }: Run): Promise<void> {
  const { state, checkpoint, objects } = read(release, "stored.json");
  await using node = new CompatNode(executable, release, read(release, "machine-rebooted.json"), {
    ...Object.fromEntries(Object.entries(state).map(([path, entry]) => [`state/${path}`, entry])),
    [`kubelet/${CHECKPOINT}`]: checkpoint,
  });
  const see = observer(node, observe);
  const held = JSON.parse(checkpoint.text).Data.PodDeviceEntries;
  for (const { PodUID } of held) mkdirSync(node.path("kubelet/pods", PodUID), { recursive: true });
  await node.kubelet.start();
  const requests = await listenAsHandler(node, undefined);
  node.start("run");
  const drivers = await registerDrivers(node);
  await see("after-reboot/offline", async () => ({ lists: listsOf(node), requests, ...filesOf(node) }));

  const replies = await prepareClaims(node, drivers);
  node.api.open(node.expand(objects));
  for (const { ResourceName: resource, DeviceIDs } of held) {
    const ids = Object.values(DeviceIDs).flat();
    const reply = await node.kubelet.allocate(resource, ids);
    replies[`${resource} ${ids}`] = toJson(ContainerAllocateResponseSchema, reply);
  }
  await see("after-reboot/online", async () => ({
    replies,
    slices: slicesOf(node),
    akri: instancesOf(node),
    outputs: await outputsOf(node, ["status --json"]),
  }));
}

/** Each vendor mode that can run on invented hardware gives one device to a pod. */
export async function vendorModes({ executable, release, observe }: Run): Promise<void> {
  await using node = new CompatNode(executable, release, read(release, "machine.json"));
  const { kubelet } = node;
  const see = observer(node, observe);
  await kubelet.start();
  for (const line of node.scenario.vendors) {
    const stop = node.start(line);
    const resource = await eventually(() => {
      const [name] = [...kubelet.lists.keys()].filter((name) => kubelet.healthy(name).length > 0);
      if (!name) throw new Error(`${line} offers nothing:\n${node.log}`);
      return name;
    });
    const { reply } = await kubelet.admit(line.split(" ")[1], resource);
    await see(`as/${line.split(" ")[1]}`, async () => ({
      lists: listsOf(node),
      replies: toJson(ContainerAllocateResponseSchema, reply),
      ...(line.includes("--listen") && (await httpOf(node.port, AGENT_ROUTES))),
    }));
    await stop();
    await kubelet.until(() => kubelet.lists.size === 0);
  }
}

/** Normalises what is seen, and adds the agent's log to a failure. */
function observer(node: CompatNode, observe: Run["observe"]): Run["observe"] {
  return (name, look) =>
    observe(name, async () => node.normalise(await look())).catch((error) => {
      throw new Error(`${error.message}\n\nThe log:\n${node.log}`);
    });
}

function callOnce(socket: string, method, request) {
  const client = openClient(socket);
  return call(client, method, request).finally(() => client.close());
}

/** Gives the list of the requests that the handler gets. Without `devices` it never answers. */
async function listenAsHandler(node: CompatNode, devices) {
  const requests = [];
  const encode = (list) => Buffer.from(toBinary(DiscoverResponseSchema, create(DiscoverResponseSchema, list)));
  const decode = (bytes) => toJson(DiscoverRequestSchema, fromBinary(DiscoverRequestSchema, bytes));
  const discover = (stream) => {
    requests[0] ??= stream.request;
    if (devices) stream.write({ devices });
  };
  const server = await serve(node.path("handler.sock"), (server) =>
    server.register("/v0.DiscoveryHandler/Discover", discover, encode, decode, "serverStream"),
  );
  node.defer(() => server.forceShutdown());
  return requests;
}

function claimsOf({ scenario }: CompatNode) {
  return scenario.objects
    .filter(({ kind }) => kind === "ResourceClaim")
    .map(({ metadata, status }) => ({ ...metadata, driver: status.allocation.devices.results[0].driver }));
}

/** Does the part of kubelet's plugin watcher for the drivers that the claims name, and gives each one's socket. */
function registerDrivers(node: CompatNode): Promise<Map<string, string>> {
  const [registry, sockets] = [node.path("kubelet/plugins_registry"), new Map()];
  return eventually(async () => {
    for (const socket of readdirSync(registry).map((name) => join(registry, name))) {
      const { type, name, endpoint } = await callOnce(socket, PluginRegistration.method.getInfo, {});
      if (type !== "DRAPlugin" || sockets.has(name)) continue;
      await callOnce(socket, PluginRegistration.method.notifyRegistrationStatus, { pluginRegistered: true });
      sockets.set(name, endpoint || socket);
    }
    const missing = claimsOf(node).find(({ driver }) => !sockets.has(driver));
    if (missing) throw new Error(`there is no driver ${missing.driver}:\n${node.log}`);
    return sockets;
  });
}

async function prepareClaims(node: CompatNode, sockets: Map<string, string>) {
  const replies = {};
  for (const { driver, ...claim } of claimsOf(node)) {
    const reply = await callOnce(sockets.get(driver), DRAPlugin.method.nodePrepareResources, { claims: [claim] });
    replies[`claim ${claim.name}`] = toJson(NodePrepareResourcesResponseSchema, reply);
  }
  return replies;
}

function sorted(entries) {
  return Object.fromEntries([...entries].sort(([one], [other]) => (one < other ? -1 : 1)));
}

function byName(objects, part) {
  return sorted(objects.map((object) => [`${object.kind} ${object.metadata.name}`, part(object)]));
}

/** What kubelet is offered: whether to call PreStartContainer, and each ID with its health and NUMA nodes. */
function listsOf({ kubelet }: CompatNode) {
  const describe = ({ ID, health, topology }) => [
    ID,
    [health, ...(topology?.nodes ?? []).map(({ ID }) => `NUMA ${ID}`)].join(", "),
  ];
  return sorted(
    Array.from(kubelet.lists, ([resource, devices]) => {
      const { preStartRequired } = kubelet.plugins.get(resource).options;
      return [resource, { preStartRequired, devices: sorted(devices.map(describe)) }];
    }),
  );
}

/** By driver. A slice's own name and its pool's generation are nothing that a claim can refer to. */
function slicesOf({ api }: CompatNode) {
  const drivers = Map.groupBy(api.all("ResourceSlice"), ({ spec }) => spec.driver);
  return sorted(
    Array.from(drivers, ([driver, slices]) => [
      driver,
      slices.map(({ spec: { nodeName, pool, devices } }) => ({ nodeName, pool: pool.name, devices })),
    ]),
  );
}

function instancesOf({ api }: CompatNode) {
  return byName(api.all("Instance"), ({ metadata: { finalizers, ownerReferences }, spec }) => ({
    finalizers,
    ownerReferences,
    spec,
  }));
}

/** The stored files, those that were set aside as damaged, the links that Allocate replies name, and the CDI specs. */
function filesOf(node: CompatNode) {
  const state = Object.entries(readTree(node.path("state")));
  const jsonIn = (entries) =>
    entries
      .filter(([path]) => path.endsWith(".json"))
      .map(([path, { text, mode }]) => [path, { mode, content: JSON.parse(text) }]);
  return {
    stored: sorted(jsonIn(state)),
    damaged: state.flatMap(([path]) => (path.endsWith(".damaged") ? path : [])),
    links: sorted(state.flatMap(([path, { link }]) => (link ? [[path, link]] : []))),
    cdi: sorted(jsonIn(Object.entries(readTree(node.path("cdi"))))),
  };
}
