import { mkdirSync } from "node:fs";
import { create, toBinary } from "@bufbuild/protobuf";
import { AkriAgent } from "../akri/agent/akri-agent.ts";
import { ConfigurationCache } from "../akri/agent/configuration-cache.ts";
import { CONFIGURATION, INSTANCE } from "../akri/objects.ts";
import { AllocationTracker } from "../allocations/tracker.ts";
import { keyOf } from "../kube/objects.ts";
import { KubeletDirectories } from "../kubelet/directories.ts";
import { healthySlotIds } from "../model/resource.ts";
import { ContainerAllocateResponseSchema } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { noticeNothing } from "../runtime/file-watcher.ts";
import { FakeAkriApi } from "./akri-api.ts";
import { FakeClock } from "./fake-clock.ts";
import { recordLog, scratchDirectory, write } from "./fixtures.ts";
import { useInstantFiles } from "./instant-files.ts";

export function discovered(id, more = {}) {
  return { id, properties: { ID: id }, mounts: [], nodes: [], ...more };
}

export function configuration(name, spec = {}, metadata = {}) {
  return {
    metadata: { namespace: "default", name, uid: `${metadata.namespace}-${name}`, ...metadata },
    spec: { discoveryHandler: { name: "test" }, ...spec },
  };
}

/** The Instance in `sharedCluster`. */
export const SHARED = "cam-8120fe";

/** Nodes that have all found one shared device. `usage` is the `deviceUsage` that Akri's own agent left behind. */
export function sharedCluster(names, { capacity = 2, usage } = {}) {
  const server = new FakeAkriApi();
  server.create(CONFIGURATION, configuration("cam", { capacity }));
  if (usage)
    server.create(INSTANCE, { metadata: { namespace: "default", name: SHARED }, spec: { deviceUsage: usage } });
  const nodes = names.map((node) => {
    const akri = new AkriNode({ node, server }).find([discovered("foo0")], true);
    return Object.assign(akri, { active: akri.agent.activeConfigurations.get("default/cam") });
  });
  return { server, nodes };
}

/** The real `AkriAgent` on a fake clock and API server, with a handler and a kubelet that the test scripts. */
export class AkriNode {
  /** What the handler answers, or throws. */
  findings;
  /** What kubelet's pod list answers, or throws. */
  listed = [];
  podListCalls = 0;
  checkpointRewrites = 0;
  resources = new Map();
  /** Each offer and withdrawal. */
  changes = [];
  /** What the handler has been opened with. */
  requests = [];
  /** One for each discovery that is open. */
  listeners = new Set();
  /** The watch events that `pauseWatches` holds back. */
  #delayed;

  /** With `offline`, the agent's lists get no answer until `connect`. */
  constructor({
    node = "node-a",
    server = new FakeAkriApi(),
    clock = new FakeClock(),
    stateDirectory = scratchDirectory(),
    offline = false,
  } = {}) {
    useInstantFiles();
    const { log, problems } = recordLog();
    const kubelet = new KubeletDirectories({ rootDir: stateDirectory, devicePluginsDir: stateDirectory });
    const online = Promise.withResolvers();
    if (!offline) online.resolve();
    const inner = server.client();
    const client = {
      ...inner,
      async *list(...request) {
        await online.promise;
        yield* inner.list(...request);
      },
      watch: (kind, options) => {
        const onEvent = (event) => this.#delayed?.push(() => options.onEvent(event)) ?? options.onEvent(event);
        return inner.watch(kind, { ...options, onEvent });
      },
    };
    Object.assign(this, { node, server, client, clock, stateDirectory, kubelet, problems, connect: online.resolve });

    const answer = (value) => {
      if (value instanceof Error) throw value;
      return value;
    };
    const handler = (request, changed) => {
      this.requests.push(request);
      if (request.details === "bad") throw new Error("the details are bad");
      this.listeners.add(changed);
      return { scan: () => answer(this.findings), close: () => this.listeners.delete(changed) };
    };
    const files = { watch: () => ({ track: (read) => read(noticeNothing), close() {} }) };
    const listed = ({ resource, replicaId: id }) => ({
      namespace: "ns",
      pod: "pod",
      container: "main",
      devices: [{ resource, id }],
    });
    const podResources = {
      list: async () => ++this.podListCalls && answer(this.listed).map(listed),
      podNames: () => new Map(),
      allocatable: async () => undefined,
    };
    const promptCheckpointWrite = () => this.checkpointRewrites++;
    const common = { clock, files, problems, podResources, promptCheckpointWrite };
    this.tracker = new AllocationTracker({
      ...common,
      kubelet,
      directories: { state: stateDirectory },
      lockedByOtherAgent: async () => {},
    });
    const cache = ConfigurationCache.readAll(stateDirectory, stateDirectory);
    this.tracker.readFiles();
    clock.advance(0);
    this.agent = new AkriAgent({ route: "direct", configuredNames: [] }, Bun.peek(cache), {
      ...{ node, client, log, stateDirectory },
      sysDirectory: stateDirectory,
      runtimeDirectory: `${stateDirectory}/run`,
      handler: () => handler,
      ...common,
      tracker: this.tracker,
      onChange: (name, resource) => {
        this.changes.push(`${resource ? "+" : "-"}${name}`);
        if (resource) this.resources.set(name, resource);
        else this.resources.delete(name);
      },
      onDiscovery() {},
    });
  }

  /** The Warning Events on the API server. */
  get events() {
    return this.server.all({ kind: "Event" }).map(({ reason, message }) => `${reason}: ${message}`);
  }

  /** Writes kubelet's checkpoint, for a pod that still has its directory. */
  set checkpointed(allocations) {
    const PodDeviceEntries = allocations.map(({ resource, replicaId: id, variables }) => {
      const envs = Object.fromEntries(variables.map((name) => [name, ""]));
      const reply = toBinary(ContainerAllocateResponseSchema, create(ContainerAllocateResponseSchema, { envs }));
      const entry = { PodUID: "pod", ContainerName: "main", ResourceName: resource };
      return { ...entry, DeviceIDs: { "-1": [id] }, AllocResp: reply.toBase64() };
    });
    mkdirSync(`${this.kubelet.pods}/pod`, { recursive: true });
    write(this.kubelet.checkpoint, JSON.stringify({ Data: { PodDeviceEntries } }));
  }

  /** Creates or replaces a Configuration on the API server. Gives the agent's view of it, if it is served. */
  update(object) {
    const { metadata } = this.server.get(CONFIGURATION, object.metadata) ?? this.server.create(CONFIGURATION, object);
    this.server.update(CONFIGURATION, { ...object, metadata: { ...metadata, ...object.metadata, uid: metadata.uid } });
    this.clock.advance(0);
    return this.agent.activeConfigurations.get(keyOf(object.metadata));
  }

  delete({ metadata: { namespace, name } }) {
    this.server.delete(CONFIGURATION, { namespace, name });
    this.clock.advance(0);
    return this;
  }

  configure(settings) {
    this.agent.configure({ ...this.agent.settings, ...settings });
    this.clock.advance(0);
  }

  /** The agent's cache goes stale from here on. */
  pauseWatches() {
    this.#delayed ??= [];
    return this;
  }

  resumeWatches() {
    const delayed = this.#delayed ?? [];
    this.#delayed = undefined;
    for (const deliver of delayed) deliver();
    return this;
  }

  find(devices, shared = false) {
    this.findings = Array.isArray(devices) ? { devices, shared, warnings: [] } : devices;
    for (const changed of this.listeners) changed();
    this.clock.advance(0);
    return this;
  }

  healthy(name) {
    return healthySlotIds(this.resources.get(`akri.sh/${name}`)).sort();
  }

  allocate(name, ...ids) {
    const resource = this.resources.get(`akri.sh/${name}`);
    return resource.allocate(ids.map((id) => resource.slots.get(id) ?? { id }));
  }

  prefer(name, size = 1, required = []) {
    return this.resources.get(`akri.sh/${name}`).prefer({ available: this.healthy(name), required, size });
  }

  /** Calls GetPreferredAllocation and then Allocate, as kubelet does, and gives the IDs. */
  async admit(name, size = 1) {
    const ids = await this.prefer(name, size);
    await this.allocate(name, ...ids);
    return ids;
  }

  problemMessages() {
    return this.problems.list().map(({ message }) => message);
  }
}
