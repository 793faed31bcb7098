import type { ResourceSpec } from "../../config/config.ts";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import { defaultSocketName } from "../../model/names.ts";
import { some } from "../../runtime/text.ts";
import type { Source, SourceContext } from "../source.ts";
import { type CdiClass, CdiSpec, cdiJob } from "./cdi.ts";
import { usesCdi } from "./edits.ts";
import type { Survey } from "./gpu.ts";
import { GpuMonitor } from "./gpu-monitor.ts";
import { GpuSource, type Share } from "./gpu-source.ts";
import { indexOf, overlap, profileName, select } from "./selection.ts";
import { XidHistory } from "./xid-history.ts";

interface Member {
  readonly spec: ResourceSpec;
  readonly settings: NvidiaSettings;
  readonly changed: () => void;
  /** Where two resources want one GPU, the more specific gets it. */
  readonly rank: number;
}

const NAMES_PROFILE = 2;
const NAMES_GPUS = 1;

/** All NVIDIA resources. They share the driver, the faults and the CDI specs, and never a GPU. */
export class NvidiaSources {
  private readonly members = new Set<Member>();
  private readonly monitors = new Pool<GpuMonitor>();
  private readonly cdiSpecs = new Pool<CdiSpec>();
  private readonly derivedSpecs = new WeakSet<ResourceSpec>();
  private readonly faults: XidHistory;

  constructor(private readonly context: SourceContext) {
    this.faults = new XidHistory(context.directories.state, context.clock, context.dryRun);
  }

  open(spec: ResourceSpec, settings: NvidiaSettings, onChange: () => void): Source {
    const { context, faults, members } = this;
    const rank =
      (settings.migProfile && !this.derivedSpecs.has(spec) ? NAMES_PROFILE : 0) + (settings.gpus ? NAMES_GPUS : 0);
    const member = { spec, settings, rank, changed: onChange };
    const changed = (): void => {
      for (const one of members) one.changed();
    };
    // The newcomer may take a GPU from another. One that a leaver frees is picked up at the next poll.
    changed();
    members.add(member);

    const { discovery, timeoutSeconds, driverRoot, procDir, kernelLog } = settings;
    const own = { discovery, timeoutSeconds, driverRoot, procDir, kernelLog };
    const policies = () => [...members].map((one) => one.settings.health);
    const monitor = this.monitors.take(
      own,
      member,
      () => new GpuMonitor({ ...context, settings: own, faults, policies, changed }),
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
      sysRoot: context.directories.sys,
      dryRun: context.dryRun,
      monitor,
      faults,
      cdiSpecs,
      shareOf: (survey) => this.shareOf(member, survey),
      close: () => {
        members.delete(member);
        this.monitors.release(member);
        this.cdiSpecs.release(member);
      },
    });
  }

  private shareOf(member: Member, { gpus }: Survey): Share {
    const selection = select(gpus, member.settings);
    let { units, others } = selection;
    const warnings = [...selection.warnings];
    for (const rival of this.members) {
      const tied = rival.rank === member.rank;
      if (tied ? rival.spec.name >= member.spec.name : rival.rank < member.rank) continue;
      const theirs = select(gpus, rival.settings).units;
      const taken = units.filter((unit) => theirs.some((their) => overlap(unit, their)));
      if (tied && taken.length > 0)
        warnings.push(`GPU ${some(taken.map(indexOf))} is left to ${rival.spec.name}, which wants it too`);
      units = units.filter((unit) => !taken.includes(unit));
      if (rival.rank >= NAMES_PROFILE) others = others.filter((unit) => !theirs.some((their) => overlap(unit, their)));
    }
    const profiles = [...new Set(others.map(({ mig }) => profileName(mig.profile)))].sort();
    return { units, warnings, derived: profiles.map((profile) => this.derive(member, profile)) };
  }

  /** The resource for one MIG profile. It is not shared, whatever the whole GPUs are. */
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

/** One item for each distinct key, kept for as long as it has a user. */
class Pool<Item extends { close(): void }> {
  private readonly entries = new Map<string, { readonly item: Item; readonly users: Set<Member> }>();

  take(key: object, user: Member, create: () => Item): Item {
    const entry = this.entries.get(JSON.stringify(key)) ?? { item: create(), users: new Set() };
    this.entries.set(JSON.stringify(key), entry);
    entry.users.add(user);
    return entry.item;
  }

  release(user: Member): void {
    for (const [key, { item, users }] of this.entries) {
      if (!users.delete(user) || users.size > 0) continue;
      this.entries.delete(key);
      item.close();
    }
  }
}
