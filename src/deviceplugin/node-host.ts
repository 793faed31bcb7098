import { basename, join } from "node:path";
import { ConnectError, createClient } from "@connectrpc/connect";
import type { KubeletDirectories } from "../kubelet/directories.ts";
import type { KubeletView, PodResources } from "../kubelet/pod-resources.ts";
import type { Resource } from "../model/resource.ts";
import { openChannel } from "../rpc/client.ts";
import { Registration } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { GrpcServer } from "../rpc/server.ts";
import type { Cancel, Clock } from "../runtime/clock.ts";
import { cannot } from "../runtime/errors.ts";
import type { FileWatcher } from "../runtime/file-watcher.ts";
import { listDirectory } from "../runtime/files.ts";
import type { Latest } from "../runtime/latest.ts";
import { isOneOff, type Listener, listen, oneOffEnding, removeIfDead } from "../runtime/unix-socket.ts";
import type { Endpoint, EndpointEvents, Host, KubeletConnection } from "./host.ts";
import type { Locks } from "./locks.ts";
import { API_VERSION, addPluginRoutes, optionsOf } from "./service.ts";
import { socketPath } from "./socket-path.ts";

export interface NodeHostOptions {
  readonly directories: KubeletDirectories;
  readonly runtimeDirectory: string;
  readonly podResources: PodResources;
  readonly locks: Locks;
  readonly files: FileWatcher;
  readonly clock: Clock;
  readonly onAllocate: (resource: string, ids: readonly string[], error?: string) => void;
}

/** The real machine: Unix sockets, gRPC and inotify. */
export class NodeHost implements Host {
  private retrack?: () => void;
  private lastTurn: Promise<unknown> = Promise.resolve();

  constructor(private readonly options: NodeHostOptions) {}

  /** Removes the sockets that crashed agents left behind. */
  async sweep(): Promise<void> {
    const { locks, directories } = this.options;
    const oneOffs = [directories.devicePlugins, directories.pluginsRegistry].flatMap((directory) =>
      listDirectory(directory)
        .filter(isOneOff)
        .map((name) => join(directory, name)),
    );
    await Promise.all([locks.sweep(), ...oneOffs.map(removeIfDead)]);
  }

  async dialKubelet(): Promise<KubeletConnection> {
    const { transport, closing, close } = await openChannel(this.options.directories.socket);
    const client = createClient(Registration, transport);
    return {
      closed: closing,
      close,
      async register(resource, endpoint, signal) {
        const request = { version: API_VERSION, endpoint, resourceName: resource.name, options: optionsOf(resource) };
        await client.register(request, { signal }).catch((error: unknown) => {
          // The one-off socket name is replaced, so that a repeated error has the same text and is logged once.
          throw cannot("register", ConnectError.from(error).rawMessage.replaceAll(endpoint, resource.socket));
        });
      },
    };
  }

  async warmUp(): Promise<void> {
    const { warmUp } = await import("./warm-up.ts");
    await warmUp(join(this.options.runtimeDirectory, oneOffEnding()), this.options.clock);
  }

  kubeletView(): Promise<KubeletView> {
    return this.options.podResources.allocatable();
  }

  async openEndpoint(resource: Latest<Resource>, events: EndpointEvents): Promise<Endpoint> {
    const { locks, directories, clock, onAllocate } = this.options;
    const { name, route } = resource.get();
    const release = await locks.take(name, socketPath(directories, resource.get(), "stable"));
    const server = new GrpcServer((router) =>
      addPluginRoutes(router, { resource, events, clock, onAllocate: (ids, error) => onAllocate(name, ids, error) }),
    );
    let listener: (Listener & { readonly name: string }) | undefined;
    const unlisten = (): void => {
      const closing = listener;
      listener = undefined;
      closing?.close();
    };
    return {
      get socket() {
        return listener?.name;
      },
      isReachable: () => listener?.isReachable() ?? false,
      listen: async (kind) => {
        unlisten();
        await this.nextTurn();
        // Renew the watch, since kubelet's root directory may have been detected only now.
        if (route === "plugin-watcher") this.retrack?.();
        const path = socketPath(directories, resource.get(), kind);
        listener = { ...(await listen(path, (socket) => server.accept(socket))), name: basename(path) };
      },
      unlisten,
      hangUp: () => server.hangUp(),
      async close() {
        try {
          unlisten();
        } finally {
          await server.hangUp();
          release();
        }
      },
    };
  }

  watchSockets(onChange: (socket: string | undefined) => void): Cancel {
    const { files, directories } = this.options;
    const isSocket = (name: string): boolean => name.endsWith(".sock") && !name.startsWith(".");
    const watch = files.watch((change) => {
      if (!change) this.retrack?.();
      onChange(change?.name);
    });
    this.retrack = () =>
      watch.track((notice) => {
        notice.entries(directories.devicePlugins, isSocket);
        notice.entries(directories.pluginsRegistry, isOneOff);
      });
    this.retrack();
    return () => watch.close();
  }

  /** Allows one new socket per event-loop turn, so that kubelet registers the first while the rest are created. */
  private nextTurn(): Promise<unknown> {
    this.lastTurn = this.lastTurn.then(() => new Promise(setImmediate));
    return this.lastTurn;
  }
}
