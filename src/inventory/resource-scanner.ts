import { join } from "node:path";
import type { AllocationTracker } from "../allocations/tracker.ts";
import { type Directories, type ResourceSpec, stateDirectoryOf } from "../config/config.ts";
import { sourceOf } from "../config/resource-schema.ts";
import { Links } from "../kubelet/links.ts";
import type { ContainerEdits, Device } from "../model/device.ts";
import type { Resource } from "../model/resource.ts";
import { listSizeError } from "../model/slots.ts";
import type { Clock } from "../runtime/clock.ts";
import type { FileWatcher } from "../runtime/file-watcher.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import { FLAPPING, FlapDamper } from "../sources/flap-damper.ts";
import { Scanner } from "../sources/scanner.ts";
import type { Scan, Source } from "../sources/source.ts";
import type { Sources } from "../sources/sources.ts";
import type { NodeState } from "../state/node-state.ts";
import type { CdiReplies } from "./cdi-replies.ts";
import { logChanges } from "./changes.ts";
import { createResource, type MakeReply } from "./create-resource.ts";
import { sizeError, withinLimits } from "./limits.ts";
import { scanWithExtras } from "./scan-with-extras.ts";
import { absentFrom, heldBeforeStart, vanishedAmong } from "./vanished.ts";

/** How many warnings of earlier scans are kept while a device flaps. */
const KEPT_WARNINGS = 10;

export interface ResourceScannerContext {
  readonly directories: Directories;
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly files: FileWatcher;
  readonly tracker: AllocationTracker;
  readonly state: NodeState;
  readonly sources: Sources;
  /** Resolves to a message if another agent serves the resource. This one must then not write its links or files. */
  readonly lockedByOtherAgent: (name: string) => Promise<string | undefined>;
  /** True while this agent waits to replace another. Sources are then scanned, but nothing is linked or offered. */
  readonly isStandingBy?: () => boolean;
  readonly isVendorMode?: boolean;
  readonly cdiReplies?: () => CdiReplies;
}

/** One scan's devices, with the spec and the source that found them. They are only ever replaced together. */
interface Snapshot {
  readonly spec: ResourceSpec;
  readonly source: Source;
  readonly found: readonly Device[];
  /** No longer found, but still listed as unhealthy. */
  readonly vanished: readonly Device[];
}

/** Keeps one configured resource up to date: scans its source, updates its links, and writes it to NodeState. */
export class ResourceScanner {
  /** Further resources that the last scan named, such as one for each MIG profile. */
  derived: readonly ResourceSpec[] = [];
  private snapshot?: Snapshot;
  /** What NodeState has. It lacks the devices of the snapshot that there is no room for. */
  private wanted?: Resource;
  private method?: string;
  /** Why the last edit was refused. The previous spec then stays in use. */
  private refusal?: string;
  private scanner: Scanner<Scan & { source: Source }>;
  /** The last scan, unless it failed or its source has been closed. */
  private lastScan?: { readonly spec: ResourceSpec; readonly scan: Scan & { source: Source }; isListed?: boolean };
  private warnings: readonly string[] = [];
  private isOwner = false;
  private readonly damper: FlapDamper<Device>;
  private readonly links: Links;

  constructor(
    public spec: ResourceSpec,
    private readonly context: ResourceScannerContext,
    private readonly onDerivedChange: () => void,
  ) {
    this.links = new Links(
      join(stateDirectoryOf(context.directories, spec.name), "links"),
      context.directories.runtime,
      () => this.applyAgain(),
      context.clock,
      () => context.tracker.of(spec.name).map(({ deviceId }) => deviceId),
    );
    this.damper = new FlapDamper(context.clock, () => this.scanner.rescan());
    this.scanner = this.startScanner(spec);
    this.updateNodeState(spec);
  }

  get hasScan(): boolean {
    return this.lastScan !== undefined;
  }

  /** Why a device that seems to be gone or faulty may work all the same. */
  get doubt(): string | undefined {
    if (!this.lastScan) return "the last scan has failed";
    return this.lastScan.isListed ? this.lastScan.scan.doubt : "the last scan's devices are not listed yet";
  }

  /** Why the selection finds nothing. It may be slow. */
  async explain(): Promise<string[]> {
    const { source, devices = [] } = this.lastScan?.scan ?? {};
    return (await source?.explain?.(devices)) ?? [];
  }

  /** The spec of the devices that are offered. After an edit it is the old one, until the new source has answered. */
  get servedSpec(): ResourceSpec {
    return this.snapshot?.spec ?? this.spec;
  }

  /** Ends the standby. The last scan is offered as it is, unless yet another agent serves the resource. */
  async takeOver(): Promise<void> {
    this.isOwner = (await this.context.lockedByOtherAgent(this.spec.name)) === undefined;
    if (this.isOwner) this.applyAgain();
    else this.scanner.rescan();
  }

  /** The old devices stay offered until the new source has answered. */
  edit(spec: ResourceSpec): void {
    [this.spec, this.refusal] = [spec, undefined];
    this.scanner.close();
    this.scanner = this.startScanner(spec);
    if (!this.wanted) this.updateNodeState(spec);
  }

  /** The links stay, because containers may restart while the agent is stopped. */
  close(): void {
    this.scanner.close();
    this.damper.close();
    this.context.tracker.pollWhile(this, false);
  }

  /** For a resource that is no longer configured. Its links are removed, since nothing would update them after a replug. */
  remove(): void {
    this.close();
    this.context.state.set(this.spec.name, undefined);
    if (this.isOwner) void this.links.remove();
  }

  /** Stops listing the vanished devices that no pod holds. */
  private dropReleased(): void {
    const { snapshot } = this;
    if (!snapshot) return;
    const vanished = this.stillHeld(snapshot.vanished);
    if (vanished.length < snapshot.vanished.length) this.setSnapshot({ ...snapshot, vanished });
  }

  private startScanner(spec: ResourceSpec): Scanner<Scan & { source: Source }> {
    const { sources, lockedByOtherAgent, problems } = this.context;
    let source: Source | undefined;
    let isClosed = false;
    return new Scanner(
      (rescan) => ({
        scan: async (notice, changed) => {
          if (!this.isOwner && !this.context.isStandingBy?.()) {
            const conflict = await lockedByOtherAgent(spec.name);
            if (conflict) throw new Error(conflict);
            this.isOwner = true;
          }
          if (isClosed) return undefined;
          source ??= sources.open(spec, rescan);
          const scan = await scanWithExtras(spec, source, notice, changed);
          return scan && { ...scan, source };
        },
        close: () => {
          [isClosed, this.lastScan] = [true, undefined];
          source?.close?.();
        },
      }),
      {
        ...this.context,
        onResult: (scan) => this.apply(spec, scan),
        onError: (message) => {
          this.lastScan = undefined;
          problems.set("scan", spec.name, [message]);
        },
      },
    );
  }

  /** Takes in links that have been made or have failed, without the delay of another scan. */
  private applyAgain(): void {
    try {
      if (this.lastScan) this.apply(this.lastScan.spec, this.lastScan.scan);
    } catch {
      this.scanner.rescan(); // It meets the same error, reports it and retries.
    }
  }

  private apply(spec: ResourceSpec, scan: Scan & { source: Source }): void {
    const { source, devices, warnings, method, derived = [] } = scan;
    const { problems, tracker } = this.context;
    this.lastScan = { spec, scan };
    if (!this.isOwner) {
      this.setDerived(derived);
      return;
    }
    const previous = this.snapshot;
    const isEdit = previous !== undefined && previous.spec !== spec;
    const listed = this.wanted?.devices ?? heldBeforeStart(tracker.of(spec.name));
    let vanished = spec.vanished === "remove" ? [] : vanishedAmong(listed, devices);
    if (isEdit && spec.vanished === "unhealthy-while-held") vanished = this.stillHeld(vanished);

    const refusal = isEdit && this.wanted && sizeError(spec, [...devices, ...vanished]);
    if (refusal) {
      // Go back to the old source, before any link has changed.
      this.refusal = refusal;
      problems.set("size", spec.name, [refusal]);
      this.scanner.close();
      this.scanner = this.startScanner(previous.spec);
      return;
    }

    // A CDI spec names the node itself, so it must follow a replug without waiting for a link.
    const linked = this.links.update(devices) ?? (spec.api === "dra" ? devices : undefined);
    if (!linked) return;
    this.lastScan.isListed = true;
    const found = this.damp(linked, warnings);
    const isSame = previous?.source === source && method === this.method && Bun.deepEquals(previous.found, found);
    this.method = method;
    if (!isSame) this.setSnapshot({ spec, source, found, vanished: absentFrom(found, vanished) });
    this.setDerived(derived);
  }

  private setDerived(derived: readonly ResourceSpec[]): void {
    if (Bun.deepEquals(derived, this.derived)) return;
    this.derived = derived;
    this.onDerivedChange();
  }

  /**
   * Reports the warnings, and lists each flapping device as unhealthy, whether or not it is there just now. Like a
   * vanished device, it has no hardware keys. Its link still follows every scan.
   */
  private damp(devices: readonly Device[], warnings: readonly string[]): readonly Device[] {
    const flapping = this.damper.observe(devices.filter(({ unhealthyReason }) => unhealthyReason === undefined));
    // A warning may come and go with the device, such as that of a link to it, and would be logged each time.
    const kept = flapping.size > 0 ? this.warnings.filter((text) => !warnings.includes(text)) : [];
    this.warnings = [...warnings, ...kept.slice(0, KEPT_WARNINGS)];
    this.context.problems.set("scan", this.spec.name, this.warnings);
    if (flapping.size === 0) return devices;
    return [
      ...devices.filter(({ id }) => !flapping.has(id)),
      ...flapping.values().map((device) => ({ ...device, unhealthyReason: FLAPPING, hardware: [] })),
    ];
  }

  private setSnapshot(snapshot: Snapshot): void {
    const { problems, log, tracker } = this.context;
    const { spec, source, found, vanished } = snapshot;
    this.snapshot = snapshot;
    const waitsForPods = vanished.length > 0 && spec.vanished === "unhealthy-while-held";
    tracker.pollWhile(this, waitsForPods, () => this.dropReleased());

    const held = tracker.of(spec.name).map(({ deviceId }) => deviceId);
    const listed = this.wanted?.devices.map(({ id }) => id) ?? [];
    const { devices, excess } = withinLimits(spec, found.concat(vanished), [held, listed]);
    const tooLarge = listSizeError(devices, spec.replicas, spec.replicaIds);
    problems.set("size", spec.name, [this.refusal ?? [], tooLarge ?? excess ?? []].flat());
    if (tooLarge) return;
    if (!this.wanted && devices.length === 0) log("info", "no device found yet", { resource: spec.name });
    logChanges(log, spec.name, this.wanted?.devices ?? [], devices);
    const resource = createResource(spec, devices, source, (granted, edits) => this.reply(granted, edits));
    // Kubelet learns only at registration whether to ask for a preference, so an edit of `placement` finds it asking.
    // A vendor mode announces what its vendor does.
    this.wanted = resource.prefer || this.context.isVendorMode ? resource : { ...resource, prefer: () => [] };
    this.updateNodeState(spec);
  }

  private reply(granted: readonly Device[], edits: ContainerEdits): ReturnType<MakeReply> {
    const nodes = edits.nodes.map((node) => ({ ...node, hostPath: this.links.hostPathOf(node) }));
    const withLinks = { ...edits, nodes };
    const mayNeedCdi =
      edits.symlinks || edits.nodes.some(({ link, followsName, owner }) => link || followsName || owner);
    const withCdi = mayNeedCdi && this.context.cdiReplies?.().reply(this.spec.name, granted, edits);
    return withCdi ? withCdi.then((reply) => reply ?? withLinks) : withLinks;
  }

  private updateNodeState(spec: ResourceSpec): void {
    const { name, api, registration: route, registerEmpty } = spec;
    const { method, wanted } = this;
    this.context.state.set(name, { source: sourceOf(spec), method, api, route, registerEmpty, wanted });
  }

  /** All count as held while the holders cannot be read. */
  private stillHeld(devices: readonly Device[]): Device[] {
    const { tracker } = this.context;
    const { name, api } = this.spec;
    const held = new Set(tracker.of(name).map(({ deviceId }) => deviceId));
    return devices.filter(({ id }) => held.has(id) || tracker.readErrorFor(api, name));
  }
}
