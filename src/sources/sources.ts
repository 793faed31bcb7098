import { join } from "node:path";
import { type ResourceSpec, stateDirectoryOf } from "../config/config.ts";
import { type SourceKey, sourceOf } from "../config/resource-schema.ts";
import { inBatches } from "../runtime/in-batches.ts";
import { genericGroups } from "./generic-groups.ts";
import { ContainerPaths, HARDWARE_FILE } from "./hardware/container-paths.ts";
import { HardwareSources } from "./hardware/hardware.ts";
import { IdentityStore } from "./hardware/identity-store.ts";
import { hardwareOf, unhealthyFrom } from "./hardware-keys.ts";
import { isolatedCpus } from "./isolated-cpus.ts";
import type { NvidiaSources } from "./nvidia/nvidia.ts";
import { paths } from "./paths.ts";
import type { Scan, Source, SourceContext } from "./source.ts";

type Settings = { [Key in SourceKey]: NonNullable<ResourceSpec[Key]> };

/** A key in the schema without an entry here does not compile. */
type Openers = { [Key in SourceKey]: (settings: Settings[Key], spec: ResourceSpec, changed: () => void) => Source };

/** Opens the source that a resource's config asks for. */
export class Sources {
  readonly hardware: HardwareSources;
  private readonly containerPaths: ContainerPaths;
  /** Absent until a resource uses it. */
  nvidia?: NvidiaSources;

  private readonly openers: Openers = {
    paths: (patterns, spec, changed) =>
      paths(patterns, spec, this.context.directories, this.identityStoreOf(spec, changed)),
    udev: (_, spec, changed) => this.hardware.open(spec, this.identityStoreOf(spec, changed), changed),
    usb: (_, spec, changed) => this.hardware.open(spec, this.identityStoreOf(spec, changed), changed),
    isolatedCpus: () => isolatedCpus(this.context.directories),
    generic: (groups, _, changed) => genericGroups(groups, this.context, changed),
    handler: (_, spec, changed) => this.openHandlerSource(spec, changed),
    onvif: (_, spec, changed) => this.openHandlerSource(spec, changed),
    opcua: (_, spec, changed) => this.openHandlerSource(spec, changed),
    nvidia: (settings, spec, changed) => {
      const { NvidiaSources } = require("./nvidia/nvidia.ts") as typeof import("./nvidia/nvidia.ts");
      this.nvidia ??= new NvidiaSources(this.context);
      return this.nvidia.open(spec, settings, changed);
    },
  };

  constructor(private readonly context: SourceContext) {
    this.hardware = new HardwareSources(context);
    this.containerPaths = new ContainerPaths(context.directories);
  }

  /** The source calls `changed` to ask for a scan, for changes that no file shows. */
  open(spec: ResourceSpec, changed: () => void): Source {
    const openAs = <Key extends SourceKey>(key: Key): Source =>
      this.openers[key](spec[key] as Settings[Key], spec, changed);
    const source = openAs(sourceOf(spec));
    const scan = source.scan.bind(source);
    source.scan = async (notice, changed) => this.withHardware(await scan(notice, changed));
    return source;
  }

  private openHandlerSource(spec: ResourceSpec, changed: () => void): Source {
    const { handlerSource } = require("./handler.ts") as typeof import("./handler.ts");
    return handlerSource(spec, this.context, this.hardware, changed);
  }

  /** Gives each device hardware keys made from its nodes, unless its source has set them. A hung node is unhealthy. */
  private async withHardware(scan: Scan | undefined): Promise<Scan | undefined> {
    if (!scan || scan.devices.every(({ hardware }) => hardware)) return scan;
    const { sys } = this.context.directories;
    const devices = await inBatches(scan.devices, (one) =>
      one.hardware
        ? one
        : hardwareOf(sys, one.nodes).then(
            (hardware) => ({ ...one, hardware }),
            (error: unknown) => ({ ...one, ...unhealthyFrom(error) }),
          ),
    );
    return { ...scan, devices };
  }

  private identityStoreOf({ name }: ResourceSpec, changed: () => void): IdentityStore {
    const { directories, dryRun } = this.context;
    return new IdentityStore(
      join(stateDirectoryOf(directories, name), HARDWARE_FILE),
      !dryRun,
      changed,
      this.containerPaths,
    );
  }
}
