import { join } from "node:path";
import { type Directories, type ResourceSpec, stateDirectoryOf } from "../config/config.ts";
import type { HeldDevices } from "../kubelet/held-devices.ts";
import { Links } from "../kubelet/links.ts";
import type { Device } from "../model/device.ts";
import type { Resource } from "../model/resource.ts";
import { messageOf } from "../runtime/errors.ts";
import type { FileWatcher, Watch } from "../runtime/file-watcher.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import type { Source } from "../sources/source.ts";
import { logChanges } from "./changes.ts";
import { createResource } from "./create-resource.ts";
import { scanWithExtras } from "./scan-with-extras.ts";
import { heldEarlier, Vanished } from "./vanished.ts";

export interface ResourceScannerContext {
  readonly directories: Directories;
  readonly log: Log;
  readonly problems: Problems;
  readonly files: FileWatcher;
  readonly held: HeldDevices;
  readonly openSource: (spec: ResourceSpec, changed: () => void) => Source;
  /** Says so, if another agent serves the resource. Its links and memory are then not ours to write. */
  readonly conflictOver: (name: string) => Promise<string | undefined>;
  /** Undefined means that the resource is not to be offered. */
  readonly onChange: (name: string, resource: Resource | undefined) => void;
}

/** One resource's devices, from its source to the snapshot that kubelet is served from. */
export class ResourceScanner {
  /** What was last passed on, and the spec that it was made from. */
  listed?: { readonly spec: ResourceSpec; readonly resource: Resource };
  method?: string;
  derived: readonly ResourceSpec[] = [];
  readonly vanished = new Vanished();
  private found?: { readonly spec: ResourceSpec; readonly devices: readonly Device[] };
  private source?: Source;
  private closed = false;
  private readonly watch: Watch;
  private readonly links: Links;

  constructor(
    public spec: ResourceSpec,
    private readonly context: ResourceScannerContext,
    private readonly changed: () => void,
  ) {
    this.watch = context.files.watch(changed);
    this.links = new Links(join(stateDirectoryOf(context.directories, spec.name), "links"));
  }

  edit(spec: ResourceSpec): void {
    this.spec = spec;
    this.source?.close?.();
    this.source = undefined;
  }

  async refresh(): Promise<void> {
    const { openSource, conflictOver, problems, held } = this.context;
    const conflict = this.found ? undefined : await conflictOver(this.spec.name);
    if (conflict) throw new Error(conflict);
    if (this.closed) return;

    const { spec } = this;
    this.source ??= openSource(spec, this.changed);
    const { source } = this;
    const scan = await this.watch.track((notice) => scanWithExtras(spec, source, notice));
    if (!scan || this.closed || this.spec !== spec) return;
    problems.set("scan", spec.name, scan.warnings);
    this.method = scan.method;
    this.derived = scan.derived ?? [];
    const devices = this.links.update(scan.devices);
    if (this.found?.spec === spec && Bun.deepEquals(this.found.devices, devices)) return;

    if (spec.vanished === "remove") this.vanished.clear();
    else this.vanished.update(this.found?.devices ?? [...held.atLastCheckpoint(spec.name)].map(heldEarlier), devices);
    this.found = { spec, devices };
    this.publish();
  }

  /** Stops listing those of these vanished devices that no pod holds. */
  release(ids: readonly string[], held: ReadonlySet<string>): void {
    if (this.vanished.release(ids, held) && !this.closed) this.publish();
  }

  /** The links stay: containers may be started again while the agent is away. */
  close(): void {
    this.closed = true;
    this.watch.close();
    this.source?.close?.();
  }

  /** For a resource that is no longer configured. Nothing will keep its links right, so they go. */
  discard(): void {
    const { problems, onChange } = this.context;
    this.close();
    for (const topic of ["scan", "size"] as const) problems.set(topic, this.spec.name, []);
    onChange(this.spec.name, undefined);
    if (this.found) this.links.remove();
  }

  private publish(): void {
    const { problems, log, onChange } = this.context;
    if (!this.found) return;
    const { name } = this.spec;
    const devices = [...this.found.devices, ...this.vanished.devices];
    // An edit that makes the list too large is refused, and the spec before it goes on serving.
    const refusals: string[] = [];
    for (const spec of new Set([this.found.spec, this.listed?.spec ?? this.found.spec])) {
      let resource: Resource;
      try {
        resource = createResource(spec, devices, this.links, this.source);
      } catch (error) {
        refusals.push(messageOf(error));
        continue;
      }
      if (!this.listed && devices.length === 0) log("info", "no device found yet", { resource: name });
      logChanges(log, name, this.listed?.resource.devices ?? [], devices);
      this.listed = { spec, resource };
      onChange(name, devices.length > 0 || spec.registerEmpty ? resource : undefined);
      break;
    }
    problems.set("size", name, refusals.slice(0, 1));
  }
}
