import type { ResourceSpec } from "../config/config.ts";
import type { HeldDevices } from "../kubelet/held-devices.ts";
import type { Device } from "../model/device.ts";
import type { Resource } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { FileWatcher, Watch } from "../runtime/file-watcher.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { Source } from "../sources/source.ts";
import { logChanges } from "./changes.ts";
import { createResource } from "./create-resource.ts";
import { survey } from "./survey.ts";
import { heldEarlier, Vanished } from "./vanished.ts";

const BACKOFF = { firstMs: 20, capMs: 10_000 };
const HOLDER_POLL_MS = 5000;

export interface InventoryOptions {
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly files: FileWatcher;
  readonly held: Pick<HeldDevices, "atLastCheckpoint" | "now">;
  readonly openSource: (spec: ResourceSpec, changed: () => void) => Source;
  /** Undefined means that the resource is not to be offered. */
  readonly onChange: (name: string, resource: Resource | undefined) => void;
}

interface Entry {
  spec: ResourceSpec;
  source?: Source;
  readonly watch: Watch;
  readonly vanished: Vanished;
  method?: string;
  derived?: readonly ResourceSpec[];
  /** The last good scan, and the spec that it was made for. */
  found?: { readonly spec: ResourceSpec; readonly devices: readonly Device[] };
  /** What was last passed on. */
  listed?: { readonly spec: ResourceSpec; readonly devices: readonly Device[] };
}

/** Keeps each configured resource's devices up to date, whether or not kubelet is there. */
export class Inventory {
  private readonly entries = new Map<string, Entry>();
  private configured: readonly ResourceSpec[] = [];
  private readonly scans: WorkQueue<string>;
  private readonly holderChecks: WorkQueue<"check">;

  constructor(private readonly options: InventoryOptions) {
    const { clock, problems, log } = options;
    this.scans = new WorkQueue({
      clock,
      backoff: BACKOFF,
      handle: async (name) => this.scan(name),
      onError: (name, error) => problems.set("scan", name, [messageOf(error)]),
    });
    this.holderChecks = new WorkQueue({
      clock,
      backoff: BACKOFF,
      handle: () => this.releaseVanished(),
      onError: (_, error) => log("debug", messageOf(error)),
    });
  }

  /** Touches only the resources whose spec differs. */
  configure(specs: readonly ResourceSpec[]): void {
    this.configured = specs;
    const wanted = new Map(specs.map((spec) => [spec.name, spec]));
    for (const spec of specs.flatMap(({ name }) => this.entries.get(name)?.derived ?? [])) {
      if (!wanted.has(spec.name)) wanted.set(spec.name, spec);
    }
    for (const name of this.entries.keys()) if (!wanted.has(name)) this.remove(name);
    for (const spec of wanted.values()) {
      const entry = this.entries.get(spec.name);
      if (entry && Bun.deepEquals(entry.spec, spec)) continue;
      if (entry) {
        entry.source?.close?.();
        Object.assign(entry, { spec, source: undefined });
      } else {
        const watch = this.options.files.watch(() => this.scans.add(spec.name));
        this.entries.set(spec.name, { spec, watch, vanished: new Vanished() });
      }
      this.scans.retryNow(spec.name);
    }
  }

  /** Each configured resource; `devices` is undefined until it has been scanned and accepted. */
  list(): { readonly spec: ResourceSpec; readonly devices?: readonly Device[] }[] {
    return [...this.entries.values()].map(({ spec, listed }) => listed ?? { spec });
  }

  async stop(): Promise<void> {
    await Promise.all([this.scans.stop(), this.holderChecks.stop()]);
    for (const { watch, source } of this.entries.values()) {
      watch.close();
      source?.close?.();
    }
  }

  private remove(name: string): void {
    const entry = this.entries.get(name);
    entry?.watch.close();
    entry?.source?.close?.();
    this.entries.delete(name);
    for (const topic of ["scan", "size"]) this.options.problems.set(topic, name, []);
    this.options.onChange(name, undefined);
  }

  private scan(name: string): Outcome {
    const { openSource, problems, held } = this.options;
    const entry = this.entries.get(name);
    if (!entry) return undefined;
    const { spec, vanished } = entry;
    entry.source ??= openSource(spec, () => this.scans.retryNow(name));
    const { source } = entry;
    const scan = entry.watch.track((notice) => survey(spec, source, notice));
    if (!scan) return undefined;
    problems.set("scan", name, scan.warnings);
    entry.method = scan.method;
    if (!Bun.deepEquals(entry.derived, scan.derived)) {
      entry.derived = scan.derived;
      this.configure(this.configured);
    }
    if (entry.found?.spec === spec && Bun.deepEquals(entry.found.devices, scan.devices)) return undefined;

    if (spec.vanished === "remove") vanished.clear();
    else vanished.update(entry.found?.devices ?? [...held.atLastCheckpoint(name)].map(heldEarlier), scan.devices);
    entry.found = { spec, devices: scan.devices };
    this.publish(entry);
    if (vanished.ids.length > 0) this.holderChecks.add("check");
    return undefined;
  }

  private publish(entry: Entry): void {
    const { problems, log, onChange } = this.options;
    if (!entry.found) return;
    const { spec } = entry.found;
    const devices = [...entry.found.devices, ...entry.vanished.devices];
    // An edit that makes the list too large is refused, and the spec before it goes on serving.
    const refusals: string[] = [];
    for (const candidate of new Set([spec, entry.listed?.spec ?? spec])) {
      let resource: Resource;
      try {
        resource = createResource(candidate, devices, entry.source);
      } catch (error) {
        refusals.push(messageOf(error));
        continue;
      }
      if (!entry.listed && devices.length === 0) log("info", "no device found yet", { resource: spec.name });
      logChanges(log, spec.name, entry.listed?.devices ?? [], devices);
      entry.listed = { spec: candidate, devices };
      onChange(spec.name, devices.length > 0 || candidate.registerEmpty ? resource : undefined);
      break;
    }
    problems.set("size", spec.name, refusals.slice(0, 1));
  }

  private async releaseVanished(): Promise<Outcome> {
    const waiting = [...this.entries.values()]
      .filter(({ spec, vanished }) => spec.vanished === "unhealthy-while-held" && vanished.ids.length > 0)
      .map((entry) => ({ entry, ids: entry.vanished.ids }));
    if (waiting.length === 0) return undefined;
    const heldIn = await this.options.held.now();
    for (const { entry, ids } of waiting) {
      const before = entry.vanished.ids.length;
      entry.vanished.release(ids, heldIn(entry.spec.name));
      if (entry.vanished.ids.length < before && this.entries.get(entry.spec.name) === entry) this.publish(entry);
    }
    return { againInMs: HOLDER_POLL_MS };
  }
}
