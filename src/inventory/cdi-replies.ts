import type { AllocationTracker } from "../allocations/tracker.ts";
import { CdiFiles } from "../dra/cdi.ts";
import { cdiProblemIn } from "../dra/runtime-check.ts";
import { replyOf } from "../kubelet/checkpoint.ts";
import { ContainerRuntime } from "../kubelet/container-runtime.ts";
import { type ContainerEdits, type Device, NO_EDITS } from "../model/device.ts";
import { driverNameOf, shortHash } from "../model/names.ts";
import { presentDeviceBehind } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { NodeState } from "../state/node-state.ts";

/** How long a spec is kept for a reply that is not in kubelet's checkpoint yet. */
const UNCLAIMED_MS = 60_000;
const RUNTIME_CACHE_MS = 60_000;

export interface CdiRepliesOptions {
  readonly clock: Clock;
  readonly problems: Problems;
  readonly state: NodeState;
  readonly tracker: AllocationTracker;
  readonly cdiDirectory: string;
  readonly runtimeSocket?: string;
}

interface Spec {
  /** Device or replica IDs. */
  readonly ids: readonly string[];
  readonly keptUntil: number;
}

/**
 * Allocate replies that name a CDI spec in place of nodes. Kubelet replays a reply unchanged, but the runtime reads the
 * spec at each start of the container, so it can follow a device whose nodes come, go or change their names.
 */
export class CdiReplies {
  /** By resource and the spec's name. */
  private readonly specs = new Map<string, Map<string, Spec>>();
  private readonly queue: WorkQueue<string>;
  private support?: { readonly until: number; readonly isCrio: boolean; readonly error?: string };

  constructor(private readonly options: CdiRepliesOptions) {
    const { clock, problems, state, tracker } = options;
    this.queue = new WorkQueue({
      clock,
      handle: (name) => this.refresh(name),
      onError: (name, error) => problems.set("cdi", name, [messageOf(error)]),
    });
    const onChange = (name: string): unknown =>
      (this.specs.has(name) || tracker.of(name).length > 0) && this.queue.retryNow(name);
    state.subscribe(onChange);
    tracker.subscribe(onChange);
    for (const { name } of state.all()) onChange(name);
  }

  /** Returns undefined where a reply with links does as well, or the runtime has no CDI. */
  async reply(name: string, granted: readonly Device[], edits: ContainerEdits): Promise<ContainerEdits | undefined> {
    const { isCrio, error } = await this.runtimeSupport();
    const isRequired = !!edits.symlinks?.length || edits.nodes.some(({ owner }) => owner);
    if (error && isRequired) throw new Error(`owner and links take CDI, but ${error}`);
    const mayChange = granted.some(({ nodes }) =>
      nodes.some(({ link, followsName }) => followsName || (link && nodes.length > 1)),
    );
    // CRI-O refuses a privileged container a node whose host path, here a link, differs from its container path.
    if (error || !(isRequired || mayChange || isCrio)) return undefined;

    const spec = specNameOf(name, granted);
    const keptUntil = this.options.clock.now() + UNCLAIMED_MS;
    this.specsOf(name).set(spec, { ids: granted.map(({ id }) => id), keptUntil });
    const names = await this.write(name, spec, granted);
    this.queue.retryNow(name);
    // Kubelet passes `cdiDevices` on only from 1.29. The runtime merges the two.
    const annotations = { [`cdi.k8s.io/devplugd_${shortHash(name)}`]: names.join() };
    return { ...edits, nodes: [], cdiDevices: names, annotations };
  }

  stop(): Promise<void> {
    return this.queue.stop();
  }

  /** A spec whose device is gone is removed, since its old node may now be another device's. */
  private async refresh(name: string): Promise<Outcome> {
    const { state, tracker, clock, problems } = this.options;
    const resource = state.get(name)?.wanted;
    // The resource may be another agent's, or not scanned yet.
    if (!resource && !this.specs.has(name)) return undefined;
    const specs = this.specsOf(name);
    const held = Map.groupBy(
      tracker.of(name),
      (one) => /\/reply=(\w+)-/.exec(replyOf(one).cdiDevices[0]?.name ?? "")?.[1],
    );
    for (const [spec, holders] of held) {
      if (spec)
        specs.set(spec, { keptUntil: specs.get(spec)?.keptUntil ?? 0, ids: holders.map(({ replicaId }) => replicaId) });
    }
    for (const [spec, { ids, keptUntil }] of specs) {
      if (!held.has(spec) && keptUntil <= clock.now()) specs.delete(spec);
      const current = state.get(name)?.wanted;
      const devices = ids.flatMap((id) => (current && presentDeviceBehind(current, id)) ?? []);
      const remove = (): Promise<void> => this.filesOf(name).remove(spec);
      if (!specs.has(spec) || devices.length < ids.length) await remove();
      else await this.write(name, spec, devices).catch((error: unknown) => remove().then(() => Promise.reject(error)));
    }
    problems.set("cdi", name, []);
    if (specs.size === 0) this.specs.delete(name);
    return specs.keys().some((spec) => !held.has(spec)) ? { againInMs: UNCLAIMED_MS } : undefined;
  }

  private async write(name: string, spec: string, devices: readonly Device[]): Promise<string[]> {
    // Kubelet does not keep the order of a container's devices, on which a path such as /dev/zigbee-2 depends.
    const sorted = [...new Set(devices)].sort((one, other) => (one.id < other.id ? -1 : 1));
    const { nodes, symlinks } = this.options.state.get(name)?.wanted?.edits?.(sorted) ?? NO_EDITS;
    const written = await this.filesOf(name).write(spec, new Map([["nodes", { ...NO_EDITS, nodes, symlinks }]]));
    return written.get("nodes") ?? [];
  }

  private async runtimeSupport(): Promise<{ isCrio: boolean; error?: string }> {
    const { clock, runtimeSocket, cdiDirectory } = this.options;
    if (this.support && clock.now() < this.support.until) return this.support;
    const runtime = new ContainerRuntime(runtimeSocket);
    try {
      const [name, config] = await Promise.all([runtime.name(), runtime.config()]);
      const isCrio = name === "cri-o";
      const error =
        isCrio || name === "containerd" ? await cdiProblemIn(config, cdiDirectory) : `${name} is not known to have it`;
      this.support = { until: clock.now() + RUNTIME_CACHE_MS, isCrio, error };
      return this.support;
    } catch (error) {
      return { isCrio: false, error: messageOf(error) };
    }
  }

  private specsOf(name: string): Map<string, Spec> {
    const specs = this.specs.get(name) ?? new Map();
    this.specs.set(name, specs);
    return specs;
  }

  private filesOf(name: string): CdiFiles {
    return new CdiFiles(this.options.cdiDirectory, driverNameOf(name), "reply");
  }
}

function specNameOf(resource: string, devices: readonly Device[]): string {
  return shortHash([resource, ...new Set(devices.map(({ id }) => id).sort())].join("\n"));
}
