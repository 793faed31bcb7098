import type { Allocation } from "../allocations/allocation.ts";
import type { AllocationTracker } from "../allocations/tracker.ts";
import type { Api } from "../model/backend.ts";
import type { Resource, Route } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import { CoalescingTimer } from "../runtime/coalescing-timer.ts";
import type { Problems } from "../runtime/problems.ts";
import { describeOverlaps, markConflicts, type NodeView, orphansAmong } from "./conflicts.ts";
import { HardwareIndex, keysOf } from "./hardware-index.ts";

/** Overlap warnings are not urgent, so they are computed after kubelet has been told of the change. */
const OVERLAP_DELAY_MS = 200;

/** What the inventory or Akri says of one resource. */
export interface ResourceEntry {
  /** The config key that its devices come from, such as `paths`, or `akri`. */
  readonly source: string;
  /** How the devices were found, where there is more than one way. */
  readonly method?: string;
  readonly api: Api;
  readonly route: Route;
  /** Whether it is registered while it has no device. */
  readonly registerEmpty: boolean;
  /** Absent until the first scan has finished. */
  readonly wanted?: Resource;
}

export interface ResourceState extends ResourceEntry {
  readonly name: string;
  /** `wanted`, with conflicting devices marked unhealthy. Absent while kubelet is not to know the resource. */
  readonly offered?: Resource;
  /** Devices that stay offered although a pod holds them under another name. */
  readonly warnings?: readonly string[];
}

/**
 * Every resource of the node, by name. The inventory and Akri write it, and the backends and `status` read it. A change
 * is checked for conflicts against only the resources that share its hardware, and reads no file.
 */
export class NodeState {
  private readonly states = new Map<string, ResourceState>();
  private readonly subscribers = new Set<(name: string) => void>();
  private readonly index = new HardwareIndex();
  private readonly draResources = new Set<string>();
  /** Each resource's allocations when they were last checked, and the orphaned ones among them. */
  private readonly allocations = new Map<string, readonly Allocation[]>();
  private readonly orphans = new Map<string, readonly Allocation[]>();
  private inUse: ReadonlyMap<string, ReadonlyMap<string, string>> = new Map();
  private readonly waitingForPods = new Set<string>();
  /** The groups whose `overlap` problem is out of date. */
  private readonly staleOverlaps = new Set<string>();
  private readonly overlapTimer: CoalescingTimer;
  private readonly view: NodeView = {
    index: this.index,
    resource: (name) => this.get(name)?.wanted,
    allocationsOf: (name) => this.tracker.of(name),
    orphans: () => [...this.orphans.values()].flat(),
    inUse: (name) => this.inUse.get(name),
  };

  constructor(
    private readonly tracker: AllocationTracker,
    private readonly services: { readonly clock: Clock; readonly problems: Problems },
  ) {
    this.overlapTimer = new CoalescingTimer(services.clock, () => this.reportOverlaps());
    tracker.subscribe((name) => this.check([name, ...this.updateAllocations(name)]));
    for (const name of new Set(tracker.all().map(({ resource }) => resource))) this.updateAllocations(name);
  }

  get(name: string): ResourceState | undefined {
    return this.states.get(name);
  }

  all(): ResourceState[] {
    return [...this.states.values()];
  }

  /** Calls back with the name of each resource that was set, or whose conflicts have changed. */
  subscribe(onChange: (name: string) => void): void {
    this.subscribers.add(onChange);
  }

  /** Undefined removes the resource, and its problems with it. */
  set(name: string, entry: ResourceEntry | undefined): void {
    const [previous, wanted] = [this.get(name), entry?.wanted];
    this.staleOverlaps.add(this.groupOf(name));
    if (entry) this.states.set(name, { ...previous, ...entry, name, wanted });
    else if (this.states.delete(name)) this.services.problems.clear(name);

    const [wasDra, isDra] = [this.draResources.delete(name), wanted?.api === "dra"];
    if (isDra) this.draResources.add(name);
    const keys = keysOf(wanted?.devices ?? []);
    const changed = this.index.set(name, keys);
    const sharers = this.index.resourcesWith(wasDra === isDra ? changed : changed.union(keys));
    this.tracker.setDevices(name, wanted);
    this.check([name, ...sharers, ...this.updateAllocations(name)], name);
  }

  /** Takes, by resource and device ID, why a container has hardware although it holds another ID. */
  setInUse(reasons: NodeState["inUse"]): void {
    if (Bun.deepEquals(reasons, this.inUse)) return;
    const names = [...reasons.keys(), ...this.inUse.keys()];
    this.inUse = reasons;
    this.check(names);
  }

  close(): void {
    this.overlapTimer.close();
  }

  /** Takes in a resource's allocations, and returns the resources that the change may bear on. */
  private updateAllocations(name: string): Iterable<string> {
    const allocations = this.tracker.of(name);
    const orphans = orphansAmong(allocations, this.get(name)?.wanted, this.states.has(name));
    const [previous = [], previousOrphans = []] = [this.allocations.get(name), this.orphans.get(name)];
    if (Bun.deepEquals([allocations, orphans], [previous, previousOrphans])) return [];
    setOrDelete(this.allocations, name, allocations);
    setOrDelete(this.orphans, name, orphans);
    // An orphan without hardware keys is matched by ID, which the index does not have.
    if ([...orphans, ...previousOrphans].some(({ hardware }) => hardware.length === 0)) return this.states.keys();
    return this.index.resourcesWith([...allocations, ...previous].flatMap(({ hardware }) => hardware));
  }

  /** Marks the conflicts of these resources. Subscribers hear of `edited`, and of any other whose devices changed. */
  private check(names: readonly string[], edited?: string): void {
    for (const name of new Set(names)) {
      const state = this.get(name);
      const wanted =
        state?.wanted && (state.wanted.devices.length > 0 || state.registerEmpty) ? state.wanted : undefined;
      const { offered, warnings, waitsForPods } = wanted
        ? markConflicts(wanted, this.view, this.draResources.size > 0)
        : NOT_OFFERED;
      const changed =
        name === edited || (offered !== state?.offered && !Bun.deepEquals(offered?.devices, state?.offered?.devices));
      if (state) this.states.set(name, { ...state, warnings, offered: changed ? offered : state.offered });
      if (waitsForPods) this.waitingForPods.add(name);
      else this.waitingForPods.delete(name);
      if (state) this.staleOverlaps.add(this.groupOf(name));
      for (const onChange of changed ? this.subscribers : []) onChange(name);
    }
    this.tracker.pollWhile(this, this.waitingForPods.size > 0);
    if (this.staleOverlaps.size > 0) this.overlapTimer.set(OVERLAP_DELAY_MS);
  }

  private reportOverlaps(): void {
    const groups = Map.groupBy(this.states.values(), ({ name }) => this.groupOf(name));
    for (const group of this.staleOverlaps) {
      const members = groups.get(group) ?? [];
      const shared = describeOverlaps(
        members.flatMap(({ wanted }) => wanted ?? []),
        this.index,
        (name) => this.groupOf(name),
      );
      this.services.problems.set("overlap", group, [...shared, ...members.flatMap(({ warnings = [] }) => warnings)]);
    }
    this.staleOverlaps.clear();
  }

  private groupOf(name: string): string {
    return this.get(name)?.wanted?.partOf ?? name;
  }
}

const NOT_OFFERED = { offered: undefined, warnings: [], waitsForPods: false };

function setOrDelete<T>(map: Map<string, readonly T[]>, key: string, items: readonly T[]): void {
  if (items.length > 0) map.set(key, items);
  else map.delete(key);
}
