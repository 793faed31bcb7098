import type { Config } from "./config/config.ts";
import { Claims } from "./deviceplugin/claims.ts";
import { NodeHost } from "./deviceplugin/node-host.ts";
import { Reconciler } from "./deviceplugin/reconciler.ts";
import { Inventory } from "./inventory/inventory.ts";
import { KubeletDirectories } from "./kubelet/directories.ts";
import { HeldDevices } from "./kubelet/held-devices.ts";
import { PodResources } from "./kubelet/pod-resources.ts";
import type { Clock } from "./runtime/clock.ts";
import { cannot, messageOf } from "./runtime/errors.ts";
import type { FileWatcher } from "./runtime/file-watcher.ts";
import type { Log } from "./runtime/log.ts";
import { Presence } from "./runtime/presence.ts";
import type { Problems } from "./runtime/problems.ts";
import { Sources } from "./sources/sources.ts";

/** How long a predecessor that is on its way out is waited for. */
const HANDOVER_MS = 1000;
const HANDOVER_POLL_MS = 10;

export interface Services {
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly files: FileWatcher;
}

export interface Agent {
  /** What a starting kubelet would miss: resources not yet scanned, and devices that pods held. */
  awaited(): string[];
  stop(): Promise<void>;
}

/** Wires the parts together: sources feed the inventory, which feeds the reconciler, which faces kubelet. */
export async function startAgent(config: Config, services: Services): Promise<Agent> {
  const { log, problems, files } = services;
  const directories = new KubeletDirectories(config.kubelet);
  const podResources = new PodResources(directories);
  const held = new HeldDevices(directories, podResources);
  const presence = new Presence(config.directories.runtime, (socket) => socket.destroy());
  const claims = new Claims(presence);
  const host = new NodeHost({
    ...services,
    directories,
    podResources,
    claims,
    onAllocate(resource, ids, error) {
      if (error === undefined) log("debug", "allocated", { resource, ids: ids.join(",") });
      problems.set("allocate", resource, error === undefined ? [] : [`refused an allocation: ${error}`]);
    },
  });

  await refuseIfRedundant(config, claims);
  await presence.announce();
  await host.sweep().catch((error: unknown) => log("warn", cannot("sweep old sockets", error).message));
  const presenceWatch = files.watch(() => {
    presence.announce().then(
      () => problems.set("presence", undefined, []),
      (error: unknown) => problems.set("presence", undefined, [messageOf(error)]),
    );
  });

  const reconciler = new Reconciler({ ...services, host });
  const sources = new Sources({ ...services, directories: config.directories });
  const inventory = new Inventory({
    ...services,
    held,
    openSource: (spec, changed) => sources.open(spec, changed),
    onChange: (name, resource) => (resource ? reconciler.offer(resource) : reconciler.withdraw(name)),
  });
  inventory.configure(config.resources);

  return {
    awaited: () =>
      inventory.list().flatMap(({ spec: { name }, devices }) => {
        if (!devices) return [name];
        const healthy = new Set(devices.filter(({ fault }) => fault === undefined).map(({ id }) => id));
        return [...held.atLastCheckpoint(name).difference(healthy)].map((id) => `${name} ${id}`);
      }),
    async stop() {
      presenceWatch.close();
      await inventory.stop();
      await reconciler.stop();
      // Last, since the locks on the resources stand for as long as this does.
      presence.close();
    },
  };
}

/** An agent with nothing of its own to serve is a mistake. One that shares only some names serves the rest. */
async function refuseIfRedundant({ resources }: Config, claims: Claims): Promise<void> {
  for (let waitedMs = 0; resources.length > 0; waitedMs += HANDOVER_POLL_MS) {
    const taken: string[] = [];
    for (const { name } of resources) {
      const holder = await claims.holderOf(name);
      if (holder === undefined) return;
      taken.push(`${name} is already served by another devplugd (pid ${holder})`);
    }
    if (waitedMs >= HANDOVER_MS) throw new Error(`${taken.join("\n")}\nStop that one first.`);
    await Bun.sleep(HANDOVER_POLL_MS);
  }
}
