import * as v from "valibot";
import { type Allocation, describeHolder } from "../allocations/allocation.ts";
import { ContainerRuntime } from "../kubelet/container-runtime.ts";
import type { Device } from "../model/device.ts";
import type { ContainerTrouble } from "../model/replug.ts";
import { deviceBehind, type Resource } from "../model/resource.ts";
import { within } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Problems } from "../runtime/problems.ts";
import { sharedCall } from "../runtime/shared-call.ts";
import { StoredFile } from "../runtime/stored-file.ts";
import type { DeviceLocation } from "../sources/hardware/describe.ts";
import { isSameUnit } from "./follow.ts";
import { Grant, newGrant } from "./grant.ts";
import { HelperClient } from "./helper-client.ts";
import { Holder, type HolderContext, holderKeyOf } from "./holder.ts";
import { HELPER_SOCKET } from "./protocol.ts";
import { findStuck } from "./stuck.ts";

/** How long a stop waits for fences. It is less than the unit's TimeoutStopSec=. */
const STOP_LIMIT_MS = 3000;

const Stored = v.object({ grants: v.record(v.string(), Grant) });

export interface HoldersOptions extends Omit<HolderContext, "runtime" | "helper" | "fencer" | "isTaken" | "onGrant"> {
  readonly problems: Problems;
  /** In the runtime directory: it is needed only while containers run, and must work when the disk does not. */
  readonly grantsFile: string;
  readonly runtimeSocket?: string;
  readonly helperSocket?: string;
  /** Called when a grant or a trouble may have changed. */
  readonly onChange?: () => void;
}

/** Keeps a `Holder` for each container and claim that holds a device of this agent, also across its restarts. */
export class Holders {
  private readonly holders = new Map<string, Holder>();
  private readonly file: StoredFile<typeof Stored>;
  private readonly helper: HelperClient;
  private readonly fencer: HelperClient;
  private readonly context: HolderContext;
  private readonly opened: Promise<void>;
  private isOpen = false;
  private isStopping = false;

  constructor(private readonly options: HoldersOptions) {
    const { state, tracker, clock } = options;
    this.file = new StoredFile(options.grantsFile, Stored);
    this.helper = new HelperClient(options.helperSocket ?? HELPER_SOCKET, clock);
    this.fencer = new HelperClient(options.helperSocket ?? HELPER_SOCKET, clock);
    this.context = {
      ...options,
      runtime: new ContainerRuntime(options.runtimeSocket),
      helper: this.helper,
      fencer: this.fencer,
      isTaken: (...args) => this.isTaken(...args),
      onGrant: (holder, nodesChanged) => this.grantChanged(holder, nodesChanged),
    };
    state.subscribe((name) => this.update(name, true));
    tracker.subscribe((name) => this.update(name, false));
    this.opened = this.open();
  }

  grantOf(allocation: Allocation): Grant | undefined {
    return this.holders.get(holderKeyOf(allocation))?.grant;
  }

  /** The troubles of running containers, which are known without asking the runtime. */
  runningTroubles(): ContainerTrouble[] {
    return [...this.holders.values().flatMap(({ troubles }) => troubles)];
  }

  /** The containers that lack their device. It goes by the tracker's last pod list. */
  async troubles(): Promise<ContainerTrouble[]> {
    const { state, tracker } = this.options;
    const names = new Set([
      ...state.all().map(({ name }) => name),
      ...this.holders.values().map(({ grant }) => grant.resource),
    ]);
    const scanned = [...names].filter((name) => !state.get(name) || state.get(name)?.wanted);
    const stuck = (
      await Promise.all(
        scanned.map((name) => findStuck(tracker.of(name), state.get(name)?.wanted, this.context.runtime)),
      )
    ).flat();
    const keyOf = ({ resource, namespace, pod, container }: ContainerTrouble): string =>
      [resource, namespace, pod, container].join(" ");
    const all = [...this.runningTroubles(), ...stuck];
    return [...new Map(all.map((trouble) => [keyOf(trouble), trouble])).values()];
  }

  /** Finishes the fences that are due, since nothing is fenced until the next agent is up. */
  async stop(): Promise<void> {
    [this.isOpen, this.isStopping] = [false, true];
    this.helper.close();
    const fenced = this.opened.then(() => Promise.all(this.holders.values().map((holder) => holder.stop())));
    await within<unknown>(this.options.clock, STOP_LIMIT_MS, fenced, () => {});
    this.fencer.close();
  }

  private async open(): Promise<void> {
    const { content } = await this.file.read();
    this.isOpen = !this.isStopping;
    for (const [key, grant] of Object.entries(content?.grants ?? {}))
      this.holders.set(key, new Holder(key, grant, this.context));
    const names = [...this.options.tracker.all(), ...this.holders.values().map(({ grant }) => grant)].map(
      ({ resource }) => resource,
    );
    for (const name of new Set(names)) this.update(name, false);
  }

  private update(name: string, devicesChanged: boolean): void {
    if (!this.isOpen) return;
    const { state, tracker } = this.options;
    const resource = state.get(name)?.wanted;
    const group = resource?.partOf ?? name;
    const keys = new Set(tracker.of(name).flatMap((one) => (one.claimUid || one.podUid ? holderKeyOf(one) : [])));
    for (const [key, holder] of this.holders) {
      const { grant } = holder;
      if (grant.resource === name && !keys.has(key)) {
        holder.close();
        this.holders.delete(key);
        this.grantChanged(holder, true);
      } else if (
        devicesChanged
          ? grant.group === group || grant.resource === name
          : grant.resource === name && grant.generation > 1
      )
        holder.wake();
    }
    for (const key of resource?.replug ? keys : []) {
      if (!this.holders.has(key)) this.holders.set(key, new Holder(key, newGrant(name, group), this.context));
    }
  }

  private isTaken(asking: Holder, resource: Resource, device: Device, location: DeviceLocation): boolean {
    const hasIt = ({ grant }: Holder): boolean =>
      grant.resource === resource.name &&
      grant.nodes.some(
        (node) =>
          !node.listedAs && deviceBehind(resource, node.replicaId) === device && isSameUnit(node.location, location),
      );
    const others = [...this.holders.values()].filter((holder) => holder !== asking && hasIt(holder));
    return others.length >= [...resource.slots.values()].filter((one) => one === device).length;
  }

  private grantChanged(changed: Holder, nodesChanged: boolean): void {
    if (!this.isOpen) return;
    const reasons = new Map<string, Map<string, string>>();
    for (const holder of this.holders.values()) {
      const { grant, troubles } = holder;
      const isAffected =
        grant.group === changed.grant.group &&
        (grant.awaited.length > 0 || grant.nodes.some(({ listedAs }) => listedAs));
      if (nodesChanged && holder !== changed && isAffected) holder.wake();
      // Only a container that has been repaired has the hardware.
      const [allocation] = grant.changedContainers.length > 0 && troubles.length === 0 ? holder.allocations : [];
      for (const { listedAs } of allocation ? grant.nodes : []) {
        if (!listedAs || !allocation) continue;
        const reason = `${describeHolder(allocation)} has had its hardware since before a replug`;
        reasons.set(listedAs.resource, (reasons.get(listedAs.resource) ?? new Map()).set(listedAs.deviceId, reason));
      }
    }
    this.options.state.setInUse(reasons);
    this.options.onChange?.();
    void this.save();
  }

  private readonly save: () => Promise<void> = sharedCall(async () => {
    const withNodes = [...this.holders].filter(([, { grant }]) => grant.generation > 0);
    const grants = Object.fromEntries(withNodes.map(([key, { grant }]) => [key, grant]));
    const error = await (withNodes.length > 0 ? this.file.overwrite({ grants }) : this.file.remove()).catch(messageOf);
    this.options.problems.set(
      "grants",
      undefined,
      error ? [`${error}; a replug while the agent is down could be missed`] : [],
    );
  });
}
