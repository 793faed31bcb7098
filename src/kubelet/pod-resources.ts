import { type Client, ConnectError, createClient } from "@connectrpc/connect";
import { openChannel } from "../rpc/client.ts";
import { PodResourcesLister } from "../rpc/gen/podresources/v1_pb.ts";
import { listDirectory } from "../runtime/async-files.ts";
import { cannot } from "../runtime/errors.ts";
import { sharedCall } from "../runtime/shared-call.ts";
import type { KubeletDirectories } from "./directories.ts";

const OPTIONS = { timeoutMs: 2000 };
/** Each entry is named NAMESPACE_POD_UID. */
const POD_LOGS = "/var/log/pods";

/** The healthy device IDs that kubelet reports as allocatable, by resource. */
export type KubeletView = ReadonlyMap<string, ReadonlySet<string>>;

export interface PodName {
  readonly namespace: string;
  readonly pod: string;
}

export interface ListedContainer extends PodName {
  readonly container: string;
  /** For a device of a DRA claim, `resource` is the driver and `id` is the device's name in its slice. */
  readonly devices: readonly { readonly resource: string; readonly id: string; readonly claim?: string }[];
}

/**
 * Kubelet's pod-resources API, which has none of the Node object's lag. Kubelet allows all its clients together a burst
 * of 10 calls, so concurrent callers share one.
 */
export class PodResources {
  constructor(private readonly directories: KubeletDirectories) {}

  readonly allocatable: () => Promise<KubeletView> = sharedCall(() =>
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

  /** Leaves out init containers other than sidecars, and after a restart every pod until kubelet has reached the API server. */
  list(): Promise<ListedContainer[]> {
    return this.ask(async (lister) => {
      const { podResources } = await lister.list({}, OPTIONS);
      return podResources.flatMap(({ namespace, name: pod, containers }) =>
        containers.map(({ name: container, devices, dynamicResources }) => ({
          ...{ namespace, pod, container },
          devices: [
            ...devices.flatMap(({ resourceName: resource, deviceIds }) => deviceIds.map((id) => ({ resource, id }))),
            ...dynamicResources.flatMap(({ claimName: claim, claimResources }) =>
              claimResources.map(({ driverName: resource, deviceName: id }) => ({ resource, id, claim })),
            ),
          ],
        })),
      );
    });
  }

  /** Pods' names by UID, from kubelet's log directories. Empty where kubelet keeps those elsewhere. */
  async podNames(): Promise<Map<string, PodName>> {
    try {
      const parts = (await listDirectory(POD_LOGS)).map((name) => name.split("_"));
      return new Map(parts.map(([namespace = "", pod = "", uid = ""]) => [uid, { namespace, pod }]));
    } catch {
      return new Map();
    }
  }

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
