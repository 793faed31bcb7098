import { type Client, ConnectError, createClient } from "@connectrpc/connect";
import { openChannel } from "../rpc/client.ts";
import { PodResourcesLister } from "../rpc/gen/podresources/v1_pb.ts";
import { cannot } from "../runtime/errors.ts";
import type { KubeletDirectories } from "./directories.ts";

const OPTIONS = { timeoutMs: 2000 };

/** The healthy device IDs that kubelet holds, by resource. */
export type KubeletView = ReadonlyMap<string, ReadonlySet<string>>;

/** One replica, granted to one container. Through a DRA claim, `resource` and `id` are the driver and its device. */
export interface Holding {
  readonly resource: string;
  readonly id: string;
  readonly namespace: string;
  readonly pod: string;
  readonly container: string;
  readonly claim?: string;
}

/** Kubelet's own books, which have none of the Node object's lag. */
export class PodResources {
  constructor(private readonly directories: KubeletDirectories) {}

  readonly allocatable: () => Promise<KubeletView> = shared(() =>
    this.ask(async (lister) => {
      const view = new Map<string, Set<string>>();
      const { devices } = await lister.getAllocatableResources({}, OPTIONS);
      for (const { resourceName, deviceIds } of devices) {
        const ids = view.get(resourceName) ?? new Set();
        view.set(resourceName, ids);
        for (const id of deviceIds) ids.add(id);
      }
      return view;
    }),
  );

  readonly holdings: () => Promise<Holding[]> = shared(() =>
    this.ask(async (lister) => {
      const { podResources } = await lister.list({}, OPTIONS);
      return podResources.flatMap(({ namespace, name: pod, containers }) =>
        containers.flatMap(({ name: container, devices, dynamicResources }) =>
          [
            ...devices.flatMap(({ resourceName: resource, deviceIds }) => deviceIds.map((id) => ({ resource, id }))),
            ...dynamicResources.flatMap(({ claimName: claim, claimResources }) =>
              claimResources.map(({ driverName: resource, deviceName: id }) => ({ resource, id, claim })),
            ),
          ].map((grant) => ({ ...grant, namespace, pod, container })),
        ),
      );
    }),
  );

  private async ask<T>(call: (lister: Client<typeof PodResourcesLister>) => Promise<T>): Promise<T> {
    const channel = await openChannel(this.directories.podResourcesSocket);
    try {
      return await call(createClient(PodResourcesLister, channel.transport));
    } catch (error) {
      throw cannot("read kubelet's pod-resources API", ConnectError.from(error).rawMessage);
    } finally {
      channel.close();
    }
  }
}

/**
 * Kubelet allows all its clients together a burst of 10 calls, so callers share one. None is given the answer to a
 * call that began before it asked.
 */
function shared<T>(call: () => Promise<T>): () => Promise<T> {
  let running: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  return () => {
    if (next) return next;
    const started = running.then(() => {
      next = undefined;
      return call();
    });
    next = started;
    running = started.then(
      () => {},
      () => {},
    );
    return started;
  };
}
