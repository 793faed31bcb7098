import { join } from "node:path";
import type { ClaimStore } from "../allocations/claim-store.ts";
import type { KubeClient } from "../kube/client.ts";
import type { KubeletDirectories } from "../kubelet/directories.ts";
import { driverNameOf, shorten } from "../model/names.ts";
import type { Resource } from "../model/resource.ts";
import { GrpcServer } from "../rpc/server.ts";
import { type Clock, within } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { FileWatcher, Watch } from "../runtime/file-watcher.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import { count } from "../runtime/text.ts";
import { isOneOff, type Listener, listen, MAX_SOCKET_PATH_BYTES, oneOffEnding } from "../runtime/unix-socket.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { CdiFiles } from "./cdi.ts";
import { sliceDevicesOf } from "./describe.ts";
import { DriverRegistration } from "./driver-registration.ts";
import { HealthReports } from "./health.ts";
import { CLAIM } from "./objects.ts";
import { type ClaimRef, type PreparedDevice, Preparer } from "./preparer.ts";
import { Publisher } from "./publisher.ts";
import { addDriverRoutes } from "./service.ts";

const UNPUBLISH_LIMIT_MS = 2000;

export interface DriverContext {
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly files: FileWatcher;
  readonly client: KubeClient;
  readonly node: string;
  readonly kubelet: KubeletDirectories;
  readonly cdiDirectory: string;
  readonly isKubeletUp: () => boolean;
  readonly onClaimsChange: (resource: string) => void;
  readonly onAllocate: (resource: string, ids: readonly string[], error: string | undefined) => void;
  readonly onRecovered: (resource: string, outageMs: number) => void;
}

export interface Offer {
  /** Absent if the resource is no longer configured, and the driver only unprepares its claims. */
  readonly resource?: Resource;
  /** Why nothing is published, and no new claim is prepared. */
  readonly refusal?: string;
}

/** One resource's DRA driver: its slices, its socket, its claims and their CDI files. */
export class DraDriver {
  readonly registration: DriverRegistration;
  readonly publisher: Publisher;
  private readonly name: string;
  private readonly cdi: CdiFiles;
  private readonly preparer: Preparer;
  private readonly server: GrpcServer;
  private readonly health: HealthReports;
  private readonly refreshes: WorkQueue<void>;
  private readonly cdiWatch: Watch;
  private readonly socketWatch: Watch;

  constructor(
    private readonly resource: string,
    private offer: Offer,
    private readonly store: ClaimStore,
    private readonly context: DriverContext & { readonly ownsResource: boolean },
  ) {
    const { clock, problems, files, client, node } = context;
    const driver = driverNameOf(resource);
    this.name = driver;
    this.health = new HealthReports(clock);
    this.cdi = new CdiFiles(context.cdiDirectory, driver);
    this.preparer = new Preparer({
      ...{ driver, node, store, files: this.cdi },
      getClaim: (ref) => client.get(CLAIM, ref, { unthrottled: true }),
      resource: () => this.offer.resource,
      refusal: () => this.offer.refusal,
    });
    this.server = new GrpcServer((router) =>
      addDriverRoutes(router, {
        ...{ driver, node, health: this.health.latest },
        notified: (refusal) => this.registration.notified(refusal),
        prepare: (claim) => this.prepare(claim),
        unprepare: (claim) => this.unprepare(claim),
      }),
    );
    this.refreshes = new WorkQueue({
      clock,
      backoff: { firstMs: 100, capMs: 10_000 },
      handle: () => this.refresh(),
      onError: (_, error) => problems.set("claims", resource, [messageOf(error)]),
    });
    this.cdiWatch = files.watch(() => this.refreshes.add());
    this.socketWatch = files.watch(() => {
      this.watchRegistry();
      this.registration.check();
    });
    this.publisher = new Publisher({
      ...context,
      resource,
      driver,
      isRegistered: () => this.registration.registeredAt !== undefined,
    });
    this.registration = new DriverRegistration({
      ...context,
      resource,
      listen: () => this.listen(),
      onRegistered: (outageMs) => {
        this.publisher.resync();
        if (outageMs !== undefined) context.onRecovered(resource, outageMs);
      },
    });
    this.serve(offer);
  }

  serve(offer: Offer): void {
    this.offer = offer;
    this.publisher.publish(offer.resource && !offer.refusal ? sliceDevicesOf(offer.resource.slots) : []);
    this.refreshes.retryNow();
    this.health.update(offer.resource?.slots, this.store.heldIds());
  }

  /** Leaves claims.json and the CDI files, since containers may start while the agent is stopped. */
  async close(unpublish: boolean): Promise<void> {
    const { clock, problems } = this.context;
    for (const watch of [this.cdiWatch, this.socketWatch]) watch.close();
    if (unpublish) {
      // Should this fail, kubelet removes the slices 30 s after the driver has gone.
      const unpublished = this.publisher.unpublish().catch(() => {});
      await within(clock, UNPUBLISH_LIMIT_MS, unpublished, () => {});
    }
    await Promise.all([this.registration.stop(), this.publisher.stop(), this.refreshes.stop()]);
    await this.server.hangUp();
    this.health.close();
    problems.set("claims", this.resource, []);
  }

  private async prepare(claim: ClaimRef): Promise<PreparedDevice[]> {
    const { onAllocate } = this.context;
    try {
      const devices = await this.preparer.prepare(claim);
      onAllocate(
        this.resource,
        devices.map(({ deviceName }) => deviceName),
        undefined,
      );
      return devices;
    } catch (error) {
      onAllocate(this.resource, [], `the claim ${claim.namespace}/${claim.name}: ${messageOf(error)}`);
      throw error;
    } finally {
      this.claimsChanged();
    }
  }

  private async unprepare({ uid }: ClaimRef): Promise<void> {
    await this.preparer.unprepare(uid);
    this.claimsChanged();
  }

  private claimsChanged(): void {
    this.refreshes.add();
    this.context.onClaimsChange(this.resource);
  }

  private async refresh(): Promise<Outcome> {
    const { store } = this;
    const [claims, damage] = [store.all(), store.damage];
    const paths = [...(damage ? [store.damagedPath] : []), ...claims.map(({ uid }) => this.cdi.pathOf(uid))];
    await this.cdiWatch.track((notice) => Promise.all(paths.map((path) => notice.path(path))));
    const leftover = `it is not offered, so its ${count(claims.length, "prepared claim")} can only be unprepared`;
    const errors = this.context.ownsResource ? await this.preparer.refresh() : [leftover];
    // A store that has only now been read brings other files to watch.
    if (!Bun.deepEquals([claims, damage], [store.all(), store.damage])) this.refreshes.add();
    const { problem } = this.store;
    this.context.problems.set("claims", this.resource, problem ? [problem, ...errors] : errors);
    return undefined;
  }

  private listen(): Promise<Listener> {
    const [directory, ending] = [this.context.kubelet.pluginsRegistry, oneOffEnding()];
    this.watchRegistry();
    const name = shorten(this.name, MAX_SOCKET_PATH_BYTES - Buffer.byteLength(join(directory, ending)));
    return listen(join(directory, name + ending), (socket) => this.server.accept(socket));
  }

  private watchRegistry(): void {
    this.socketWatch.track((notice) => notice.entries(this.context.kubelet.pluginsRegistry, isOneOff));
  }
}
