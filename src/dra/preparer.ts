import * as v from "valibot";
import { type ClaimStore, ClaimUid, type PreparedClaim } from "../allocations/claim-store.ts";
import type { Ref } from "../kube/objects.ts";
import { withDistinctPaths } from "../model/container-paths.ts";
import type { ContainerEdits, Device } from "../model/device.ts";
import { toDnsLabel } from "../model/names.ts";
import { deviceBehind, type Resource } from "../model/resource.ts";
import { messageOf } from "../runtime/errors.ts";
import { Semaphore } from "../runtime/semaphore.ts";
import type { CdiFiles } from "./cdi.ts";
import type { ResourceClaim } from "./objects.ts";

export interface ClaimRef extends Required<Ref> {
  readonly uid: string;
}

export interface PreparedDevice {
  readonly requestNames: string[];
  readonly poolName: string;
  readonly deviceName: string;
  readonly cdiDeviceIds: string[];
}

export interface PreparerOptions {
  readonly driver: string;
  readonly node: string;
  readonly store: ClaimStore;
  readonly files: CdiFiles;
  readonly getClaim: (ref: Ref) => Promise<ResourceClaim | undefined>;
  /** Returns undefined once the resource is no longer configured. */
  readonly resource: () => Resource | undefined;
  /** Why no new claim may be prepared now. */
  readonly refusal: () => string | undefined;
}

/** Prepares and unprepares claims. The CDI files are always derived from the claim store and the current devices. */
export class Preparer {
  private readonly mutex = new Semaphore(1);

  constructor(private readonly options: PreparerOptions) {}

  /** Idempotent. A repeated call is answered from the store, without the API server. */
  async prepare(ref: ClaimRef): Promise<PreparedDevice[]> {
    const { store, getClaim, node } = this.options;
    if (!v.is(ClaimUid, ref.uid)) throw new Error("the claim's UID is not one that Kubernetes makes");
    const known = await this.withStore(async () => store.get(ref.uid));
    const fetched = known ? undefined : await getClaim(ref);
    if (fetched) await this.releaseDeletedHolders(fetched);
    return this.withStore(async () => {
      const claim = store.get(ref.uid) ?? known ?? this.admit(ref, fetched);
      const edits = await this.editsFor(claim);
      // Stores the claim first, so that a crash cannot leave a CDI file that nothing would remove.
      if (!store.get(ref.uid)) await store.put(claim);
      const names = await this.options.files.write(claim.uid, edits);
      return claim.devices.map(({ request, id }) => ({
        requestNames: [request],
        poolName: node,
        deviceName: toDnsLabel(id),
        cdiDeviceIds: names.get(request) ?? [],
      }));
    });
  }

  /** A claim that was never prepared is no error. */
  unprepare(uid: string): Promise<void> {
    return this.withStore(async () => {
      if (!v.is(ClaimUid, uid)) return;
      await this.options.files.remove(uid);
      await this.options.store.remove(uid);
    });
  }

  /** Makes the files match the store and the devices, and says which claims cannot be served. */
  refresh(): Promise<string[]> {
    const { store, files } = this.options;
    return this.withStore(async () => {
      // Nothing would make the specs of unknown claims follow a replug. They come back once the store has been read.
      if (store.isUnknown) await files.removeAll();
      const errors: string[] = [];
      for (const claim of store.all()) {
        try {
          await files.write(claim.uid, await this.editsFor(claim));
        } catch (error) {
          // Removes the spec, since the node that it names may now be another device's.
          await files.remove(claim.uid);
          errors.push(`containers of the claim ${claim.namespace}/${claim.name} cannot start: ${messageOf(error)}`);
        }
      }
      return errors;
    });
  }

  /** Runs one job at a time, each on a loaded store. */
  private withStore<T>(job: () => Promise<T>): Promise<T> {
    return this.mutex.run(() => this.options.store.load().then(job));
  }

  /** Unprepares deleted claims that still hold the wanted devices. After `kubeadm reset`, kubelet never does. */
  private async releaseDeletedHolders({ status }: ResourceClaim): Promise<void> {
    const { store, getClaim } = this.options;
    const wanted = new Set(status?.allocation?.devices?.results?.map(({ device }) => device));
    for (const { uid, namespace, name, devices } of store.all()) {
      if (!devices.some(({ id }) => wanted.has(toDnsLabel(id)))) continue;
      if ((await getClaim({ namespace, name }))?.metadata.uid !== uid) await this.unprepare(uid);
    }
  }

  private admit({ uid, namespace, name }: ClaimRef, claim: ResourceClaim | undefined): PreparedClaim {
    const { driver, node, store, resource } = this.options;
    const refusal = this.options.refusal();
    if (refusal !== undefined) throw new Error(refusal);
    if (claim?.metadata.uid !== uid) throw new Error("the claim has been deleted");
    const { results = [], config = [] } = claim.status?.allocation?.devices ?? {};
    if (config.some(({ opaque }) => opaque?.driver === driver)) throw new Error(`${driver} takes no parameters`);

    const ids = new Map(Array.from(resource()?.slots.keys() ?? [], (id) => [toDnsLabel(id), id]));
    const devices = results
      .filter((result) => result.driver === driver)
      .map(({ request, pool, device, adminAccess }) => {
        const id = pool === node ? ids.get(device) : undefined;
        if (id === undefined) throw new Error(`the device ${pool}/${device} is not on this node`);
        const holder = store.all().find((other) => other.devices.some((held) => held.id === id && !held.admin));
        if (holder && !adminAccess)
          throw new Error(`${id} is still allocated to the claim ${holder.namespace}/${holder.name}`);
        return { request: request.split("/")[0] ?? request, id, admin: adminAccess || undefined };
      });
    if (devices.length === 0) throw new Error(`the claim has been allocated no device of ${driver}`);
    return { uid, namespace, name, devices };
  }

  private async editsFor({ devices }: PreparedClaim): Promise<Map<string, ContainerEdits>> {
    const resource = this.options.resource();
    if (!resource) throw new Error("the resource is no longer offered");
    const healthy = ({ id }: { id: string }): Device => {
      const device = deviceBehind(resource, id);
      if (!device || device.unhealthyReason !== undefined)
        throw new Error(`${id} is unhealthy: ${device?.unhealthyReason ?? "it is gone"}`);
      return device;
    };
    const requests = Map.groupBy(devices, ({ request }) => request);
    const edits = new Map<string, ContainerEdits>();
    // One container may use several requests, so their nodes must not share a path either.
    const taken = new Map<string, string>();
    for (const [request, own] of requests) {
      edits.set(request, withDistinctPaths(await resource.allocate(own.map(healthy)), taken));
    }
    return edits;
  }
}
