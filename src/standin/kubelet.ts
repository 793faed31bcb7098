import { EventEmitter, once } from "node:events";
import { type FSWatcher, mkdirSync, rmSync, watch } from "node:fs";
import { join } from "node:path";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { toBinary } from "@bufbuild/protobuf";
import type { Client, Server } from "@grpc/grpc-js";
import { KUBELET_SOCKET } from "../kubelet/default-socket.ts";
import type { KubeletSettings } from "../kubelet/directories.ts";
import {
  type ContainerAllocateResponse,
  ContainerAllocateResponseSchema,
  type Device,
  DevicePlugin,
  type DevicePluginOptions,
  Registration,
} from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { Registration as WatcherRegistration } from "../rpc/gen/pluginregistration/v1_pb.ts";
import { type ContainerResourcesSchema, PodResourcesLister } from "../rpc/gen/podresources/v1_pb.ts";
import { messageOf } from "../runtime/errors.ts";
import { listDirectory, lstat, removeFile, writeAtomically } from "../runtime/files.ts";
import { call, handle, openClient, openStream, serve } from "./grpc.ts";

export interface ConnectedPlugin {
  readonly socket: string;
  readonly client: Client;
  readonly options: DevicePluginOptions;
  /** Ends the stream and the connection from kubelet's side. */
  disconnect(): void;
}

export interface PodAllocation {
  readonly pod: string;
  readonly resource: string;
  readonly ids: readonly string[];
  /** Set for a DRA claim. `resource` is then the driver, and `ids` are its device names. */
  readonly claim?: string;
  /** The pod list leaves out an init container. */
  readonly isInit?: boolean;
  readonly reply?: ContainerAllocateResponse;
}

/**
 * Kubelet's device manager as it behaves up to 1.36, bugs included, on real sockets under a directory of its own.
 * It serves the demo and the fast tests.
 */
export class StandInKubelet {
  readonly settings: Required<KubeletSettings>;
  readonly plugins = new Map<string, ConnectedPlugin>();
  /** The last list of each resource, unless its plugin has been disconnected since. */
  readonly lists = new Map<string, readonly Device[]>();
  /** Every attempt, by either route. */
  readonly registrations: { readonly resource: string; readonly socket: string }[] = [];
  /** The socket of each DRA driver that has registered. */
  readonly drivers = new Map<string, string>();
  grants: PodAllocation[] = [];
  /** Lets a test refuse a registration by throwing, or stall it. `connect` is what kubelet would do. */
  intercept?: (resource: string, socket: string, connect: () => Promise<void>) => Promise<void>;

  private readonly changes = new EventEmitter();
  private readonly connections = new Set<ConnectedPlugin>();
  private checkpointed: readonly object[] = [];
  private servers: Server[] = [];
  private registry?: FSWatcher;

  constructor(rootDir: string) {
    this.settings = {
      rootDir,
      devicePluginsDir: join(rootDir, "device-plugins"),
      runtimeSocket: join(rootDir, "cri.sock"),
    };
  }

  async start(): Promise<void> {
    const { rootDir, devicePluginsDir } = this.settings;
    const [registry, podResources] = [join(rootDir, "plugins_registry"), join(rootDir, "pod-resources")];
    for (const directory of [devicePluginsDir, registry, podResources]) mkdirSync(directory, { recursive: true });
    removeFile(join(podResources, KUBELET_SOCKET));
    this.servers.push(await serve(join(podResources, KUBELET_SOCKET), (server) => this.servePodResources(server)));

    for (const name of listDirectory(devicePluginsDir)) {
      if (name !== "kubelet_internal_checkpoint") removeFile(join(devicePluginsDir, name));
    }
    this.servers.push(
      await serve(join(devicePluginsDir, KUBELET_SOCKET), (server) =>
        handle(server, Registration.method.register, async ({ version, resourceName, endpoint }) => {
          if (version !== "v1beta1") throw new Error(`requested API version ${version} is not supported by kubelet`);
          await this.register(resourceName, join(devicePluginsDir, endpoint));
          return {};
        }),
      ),
    );
    this.watchRegistry(registry);
  }

  stop(): void {
    this.registry?.close();
    for (const server of this.servers.splice(0)) server.forceShutdown();
    for (const map of [this.plugins, this.lists, this.drivers]) map.clear();
    for (const plugin of this.connections) plugin.disconnect();
  }

  healthy(resource: string): string[] {
    return (this.lists.get(resource) ?? []).filter(({ health }) => health === "Healthy").map(({ ID }) => ID);
  }

  /** Resolves at the first change to the registrations or lists that makes the condition true. */
  async until(condition: () => boolean, signal?: AbortSignal): Promise<void> {
    while (!condition()) await once(this.changes, "change", { signal });
  }

  /** Admits a pod of one container: asks for the plugin's preference, allocates, and records the grant. */
  async admit(
    pod: string,
    resource: string,
    amount = 1,
    isInit = false,
  ): Promise<PodAllocation & { reply: ContainerAllocateResponse }> {
    const plugin = this.plugins.get(resource);
    const taken = new Set(this.grants.flatMap((grant) => (grant.resource === resource ? grant.ids : [])));
    const free = this.healthy(resource).filter((id) => !taken.has(id));
    if (!plugin || free.length < amount) throw new Error(`${resource}: requested ${amount}, available ${free.length}`);

    let preferred: string[] = [];
    if (plugin.options.getPreferredAllocationAvailable) {
      const containerRequests = [{ availableDeviceIDs: free, allocationSize: amount }];
      const answer = await call(plugin.client, DevicePlugin.method.getPreferredAllocation, { containerRequests });
      preferred = answer.containerResponses[0]?.deviceIDs ?? [];
    }
    const ids = [...new Set([...preferred, ...free])].slice(0, amount);
    const reply = await this.allocate(resource, ids);
    this.grants.push({ pod, resource, ids, isInit, reply });
    this.writeCheckpoint();
    mkdirSync(join(this.settings.rootDir, "pods", pod), { recursive: true });
    return { pod, resource, ids, reply };
  }

  /** Like kubelet, it leaves the pod in the checkpoint until the next write. */
  deletePod(pod: string): void {
    this.grants = this.grants.filter((grant) => grant.pod !== pod);
    rmSync(join(this.settings.rootDir, "pods", pod), { recursive: true, force: true });
  }

  async allocate(resource: string, ids: readonly string[]): Promise<ContainerAllocateResponse> {
    const plugin = this.plugins.get(resource);
    if (!plugin) throw new Error(`cannot allocate unregistered device ${resource}`);
    const containerRequests = [{ devicesIds: [...ids] }];
    const [reply] = (await call(plugin.client, DevicePlugin.method.allocate, { containerRequests })).containerResponses;
    if (!reply) throw new Error("no containers return in allocation response");
    return reply;
  }

  /** Writes only after a change of the grants, so that a checkpoint which a test has put there stays. */
  private writeCheckpoint(): void {
    const PodDeviceEntries = this.grants
      .filter(({ claim }) => !claim)
      .map(({ pod, resource, ids, reply }) => ({
        PodUID: pod,
        ContainerName: "main",
        ResourceName: resource,
        DeviceIDs: { "-1": ids },
        AllocResp: reply && Buffer.from(toBinary(ContainerAllocateResponseSchema, reply)).toString("base64"),
      }));
    if (Bun.deepEquals(PodDeviceEntries, this.checkpointed)) return;
    this.checkpointed = PodDeviceEntries;
    const path = join(this.settings.devicePluginsDir, "kubelet_internal_checkpoint");
    writeAtomically(path, JSON.stringify({ Data: { PodDeviceEntries } }));
  }

  private async register(resource: string, socket: string): Promise<void> {
    this.registrations.push({ resource, socket });
    this.changes.emit("change");
    const connect = (): Promise<void> => this.connect(resource, socket);
    return this.intercept ? this.intercept(resource, socket, connect) : connect();
  }

  private async connect(resource: string, socket: string): Promise<void> {
    const [incarnation] = this.servers;
    const client = openClient(socket);
    const options = await call(client, DevicePlugin.method.getDevicePluginOptions, {}).catch(() => undefined);
    if (!options || this.servers[0] !== incarnation) {
      client.close();
      throw new Error("failed to dial device plugin");
    }
    const stream = openStream(client, DevicePlugin.method.listAndWatch, {});
    const plugin: ConnectedPlugin = {
      socket,
      client,
      options,
      disconnect() {
        stream.cancel();
        client.close();
      },
    };
    this.connections.add(plugin);
    this.plugins.set(resource, plugin);
    stream.on("data", ({ devices }) => {
      if (this.servers[0] !== incarnation) return;
      this.lists.set(resource, devices);
      this.writeCheckpoint();
      this.changes.emit("change");
    });
    stream.on("error", () => {});
    stream.on("status", () => {
      this.connections.delete(plugin);
      client.close();
      if (this.servers[0] === incarnation) this.disconnect(resource);
    });
  }

  /** Disconnects by resource name alone, as kubelet does: the end of an old stream cuts off a newer plugin. */
  private disconnect(resource: string): void {
    this.plugins.get(resource)?.disconnect();
    this.plugins.delete(resource);
    this.lists.delete(resource);
    this.changes.emit("change");
  }

  private watchRegistry(directory: string): void {
    const seen = new Set<string>();
    const look = (): void => {
      for (const name of listDirectory(directory)) {
        const socket = join(directory, name);
        if (name.startsWith(".") || seen.has(name) || !lstat(socket)?.isSocket()) continue;
        seen.add(name);
        // Kubelet does not tell a plugin that it failed to reach it.
        this.registerWatched(socket).catch(() => {});
      }
    };
    this.registry = watch(directory, look);
    look();
  }

  private async registerWatched(socket: string): Promise<void> {
    const client = openClient(socket, encodeURIComponent(socket));
    try {
      const { type, name, endpoint, supportedVersions } = await call(client, WatcherRegistration.method.getInfo, {});
      const isDriver = type === "DRAPlugin";
      if (isDriver) this.drivers.set(name, endpoint || socket);
      else if (type !== "DevicePlugin" || !supportedVersions.includes("v1beta1")) return;
      const error = isDriver ? "" : await this.register(name, endpoint || socket).then(() => "", messageOf);
      await call(client, WatcherRegistration.method.notifyRegistrationStatus, { pluginRegistered: !error, error });
    } finally {
      client.close();
    }
  }

  private servePodResources(server: Server): void {
    handle(server, PodResourcesLister.method.getAllocatableResources, async () => ({
      devices: [...this.lists.keys()].flatMap((resourceName) =>
        this.healthy(resourceName).map((id) => ({ resourceName, deviceIds: [id] })),
      ),
    }));
    handle(server, PodResourcesLister.method.list, async () => ({
      podResources: this.grants.map((grant) => ({
        name: grant.pod,
        namespace: "default",
        containers: [listed(grant)],
      })),
    }));
  }
}

function listed({ resource, ids, claim, isInit }: PodAllocation): MessageInitShape<typeof ContainerResourcesSchema> {
  if (isInit) return { name: "app" };
  if (!claim) return { name: "main", devices: [{ resourceName: resource, deviceIds: [...ids] }] };
  const claimResources = ids.map((deviceName) => ({ driverName: resource, deviceName }));
  return { name: "main", dynamicResources: [{ claimName: claim, claimResources }] };
}
