import { join } from "node:path";
import type { ResourceSpec } from "../../config/config.ts";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import type { GpuUse } from "../../model/gpu-use.ts";
import { defaultSocketName } from "../../model/names.ts";
import { some } from "../../runtime/text.ts";
import type { Source, SourceContext } from "../source.ts";
import { CdiSpec } from "./cdi.ts";
import { type CdiClass, cdiJob } from "./cdi-generator.ts";
import { seenRootOf, usesCdi } from "./edits.ts";
import type { GpuSnapshot } from "./gpu.ts";
import { GpuMonitor } from "./gpu-monitor.ts";
import { type Assignment, GpuSource } from "./gpu-source.ts";
import { MpsDaemon } from "./mps-daemon.ts";
import type { NodeLabels } from "./node-labels.ts";
import { indexOf, overlap, profileName, select } from "./selection.ts";
import { XidHistory } from "./xid-history.ts";

interface Member {
  readonly spec: ResourceSpec;
  readonly settings: NvidiaSettings;
  readonly changed: () => void;
  /** If two resources select one GPU, the higher rank gets it. On a tie, the name that sorts first does. */
  readonly rank: number;
}

const RANK_PROFILE = 2;
const RANK_GPUS = 1;

/** Opens the NVIDIA sources. They share monitors, the XID history and CDI specs; a GPU goes to only one of them. */
export class NvidiaSources {
  private readonly members = new Set<Member>();
  private readonly monitors = new Pool<GpuMonitor>();
  private readonly cdiSpecs = new Pool<CdiSpec>();
  private readonly derivedSpecs = new WeakSet<ResourceSpec>();
  private readonly xidHistory: XidHistory;

  constructor(private readonly context: SourceContext) {
    this.xidHistory = new XidHistory(context.directories.state, context.clock, context.dryRun, () => this.changed());
  }

  open(spec: ResourceSpec, settings: NvidiaSettings, onChange: () => void): Source {
    const { context, xidHistory, members } = this;
    const rank =
      (settings.migProfile && !this.derivedSpecs.has(spec) ? RANK_PROFILE : 0) + (settings.gpus ? RANK_GPUS : 0);
    const member = { spec, settings, rank, changed: onChange };
    const changed = (): void => this.changed();
    // Rescans the other resources, since the new one may take a GPU from them. After a close, the next poll is enough.
    changed();
    members.add(member);

    const { discovery, timeoutSeconds, procDir, kernelLog, keepOpen, mpsRoot } = settings;
    const driverRoot = seenRootOf(settings);
    const monitorSettings = { discovery, timeoutSeconds, driverRoot, procDir, kernelLog, keepOpen };
    const policies = () => [...members].map((one) => one.settings.health);
    const monitor = this.monitors.take(
      monitorSettings,
      member,
      () => new GpuMonitor({ ...context, settings: monitorSettings, xidHistory, policies, changed }),
    );
    const cdiSpecs = new Map(
      cdiClassesOf(settings).map((cdiClass) => {
        const job = cdiJob(cdiClass, settings);
        return [
          cdiClass,
          this.cdiSpecs.take(job, member, () => new CdiSpec(job, context.clock, changed, context.dryRun)),
        ];
      }),
    );
    return new GpuSource({
      spec,
      settings,
      directories: context.directories,
      mps: mpsRoot
        ? new MpsDaemon({ ...context, directory: join(mpsRoot, spec.name), driverRoot, changed: onChange })
        : undefined,
      dryRun: context.dryRun,
      monitor,
      xidHistory,
      cdiSpecs,
      assignmentOf: (snapshot) => this.assignmentOf(member, snapshot),
      close: () => {
        members.delete(member);
        this.monitors.release(member);
        this.cdiSpecs.release(member);
        context.onLabelsChange?.();
      },
    });
  }

  async use(): Promise<GpuUse[]> {
    return Promise.all(this.monitors.items().map((monitor) => monitor.use()));
  }

  /** The labels of GPU Feature Discovery for these resources. Undefined while the GPUs are not known yet. */
  async labels(): Promise<NodeLabels | undefined> {
    const [monitor] = this.monitors.items();
    if (!monitor) return undefined;
    if (!monitor.snapshot && (monitor.isStale || monitor.errors.length === 0)) return undefined;
    if (!monitor.snapshot) return { labels: {}, warnings: [] };
    const { labelsOfResources } = await import("./resource-labels.ts");
    const specs = [...this.members].map(({ spec }) => spec).filter((spec) => !this.derivedSpecs.has(spec));
    return labelsOfResources(specs, monitor.snapshot, this.context.directories.sys);
  }

  private changed(): void {
    if (this.monitors.items().some(({ isStale }) => isStale)) for (const spec of this.cdiSpecs.items()) spec.pause();
    for (const one of this.members) one.changed();
    this.context.onLabelsChange?.();
  }

  private assignmentOf(member: Member, { gpus }: GpuSnapshot): Assignment {
    const selection = select(gpus, member.settings);
    let { units, others } = selection;
    const warnings = [...selection.warnings];
    for (const other of this.members) {
      const tied = other.rank === member.rank;
      if (tied ? other.spec.name >= member.spec.name : other.rank < member.rank) continue;
      const theirs = select(gpus, other.settings).units;
      const taken = units.filter((unit) => theirs.some((their) => overlap(unit, their)));
      if (tied && taken.length > 0)
        warnings.push(`GPU ${some(taken.map(indexOf))} is left to ${other.spec.name}, which wants it too`);
      units = units.filter((unit) => !taken.includes(unit));
      if (other.rank >= RANK_PROFILE) others = others.filter((unit) => !theirs.some((their) => overlap(unit, their)));
    }
    const profiles = [...new Set(others.map(({ mig }) => profileName(mig.profile)))].sort();
    return { units, warnings, derived: profiles.map((profile) => this.derive(member, profile)) };
  }

  /** Builds the resource for one MIG profile. It never inherits the whole GPUs' replicas. */
  private derive({ spec, settings }: Member, migProfile: string): ResourceSpec {
    const name = spec.name.replace(/\/.*/, `/mig-${migProfile}`);
    const derived: ResourceSpec = {
      ...spec,
      name,
      socket: spec.socket.startsWith("nvidia-") ? `nvidia-mig-${migProfile}.sock` : defaultSocketName(name),
      replicas: 1,
      replicaIds: "plain",
      nvidia: { ...settings, migProfile, share: [], onePerContainer: false },
    };
    this.derivedSpecs.add(derived);
    return derived;
  }
}

function cdiClassesOf(settings: NvidiaSettings): CdiClass[] {
  if (!usesCdi(settings)) return [];
  return ["gpu", ...(settings.imex.channels.length > 0 ? (["imex-channel"] as const) : []), ...settings.features];
}

/** A reference-counted cache: one item per distinct key, closed when its last user releases it. */
class Pool<Item extends { close(): void }> {
  private readonly entries = new Map<string, { readonly item: Item; readonly users: Set<Member> }>();

  take(key: object, user: Member, create: () => Item): Item {
    const entry = this.entries.get(JSON.stringify(key)) ?? { item: create(), users: new Set() };
    this.entries.set(JSON.stringify(key), entry);
    entry.users.add(user);
    return entry.item;
  }

  items(): Item[] {
    return Array.from(this.entries.values(), ({ item }) => item);
  }

  release(user: Member): void {
    for (const [key, { item, users }] of this.entries) {
      if (!users.delete(user) || users.size > 0) continue;
      this.entries.delete(key);
      item.close();
    }
  }
}
