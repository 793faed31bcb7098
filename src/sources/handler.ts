import { join } from "node:path";
import * as v from "valibot";
import { type ResourceSpec, stateDirectoryOf } from "../config/config.ts";
import { sourceOf } from "../config/resource-schema.ts";
import { withDistinctPaths } from "../model/container-paths.ts";
import { type ContainerEdits, type Device, NO_EDITS } from "../model/device.ts";
import { type DiscoveredDevice, type DiscoveryRequest, HandlerDevices } from "../model/discovered.ts";
import { toDeviceId } from "../model/names.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { StoredFile } from "../runtime/stored-file.ts";
import { Registry, registrationsFile } from "./handlers/external/registry.ts";
import type { ExternalHandlers } from "./handlers/external/subscription.ts";
import type { Discovery } from "./handlers/handler.ts";
import { type HandlerContext, openHandler } from "./handlers/open-handler.ts";
import { requestOf } from "./handlers/resource-request.ts";
import type { HardwareSources } from "./hardware/hardware.ts";
import { hardwareOfDiscovered } from "./hardware-keys.ts";
import type { Scan, Source, SourceContext } from "./source.ts";

/** How long `discover` and `doctor` wait for an external handler's first list. */
const PREVIEW_MS = 3000;

/** `builtIn` names the built-in handler that found the devices. It is absent for an external one. */
const FoundFile = v.intersect([HandlerDevices, v.object({ builtIn: v.optional(v.string()) })]);

/**
 * The `handler`, `onvif` and `opcua` sources: the devices that a discovery handler lists. The last list is kept in
 * found.json, because after a reboot kubelet admits its pods before a handler's pod or the network is up.
 */
export function handlerSource(
  spec: ResourceSpec,
  context: SourceContext,
  hardware: HardwareSources,
  changed: () => void,
): Source {
  const { directories, clock, dryRun } = context;
  const handlers: HandlerContext = {
    clock,
    hardware,
    devDirectory: directories.dev,
    externalHandlers: context.handlers ?? (() => storedRegistrations(context)),
    settings: () => spec,
  };
  const builtIn = spec.handler ? undefined : sourceOf(spec);
  const path = join(stateDirectoryOf(directories, spec.name), "found.json");
  const file = dryRun ? undefined : new StoredFile(path, FoundFile);
  let found: HandlerDevices = (file?.content?.builtIn === builtIn && file?.content) || { devices: [], shared: false };
  let current: { readonly request: DiscoveryRequest; readonly discovery: Discovery } | undefined;
  // A search of the network takes seconds and may fail, so the first scan gives the stored list without waiting.
  let answerFromFile = builtIn !== undefined && !dryRun;

  function close(): void {
    current?.discovery.close?.();
    current = undefined;
  }

  /** Restarts the discovery if a secret file has changed, and stops it if one cannot be read. */
  function currentDiscovery(notice: Notice): Discovery {
    let request: DiscoveryRequest | undefined;
    try {
      request = requestOf(spec, notice);
    } finally {
      if (!Bun.deepEquals(request, current?.request)) close();
    }
    current ??= { request, discovery: openHandler(handlers, { ...request, previous: found }, changed) };
    return current.discovery;
  }

  function save(): string[] {
    try {
      file?.save({ ...found, builtIn });
      return file?.readError ? [file.readError.message] : [];
    } catch (error) {
      return [messageOf(error)];
    }
  }

  function scanWith(warnings: readonly string[]): Scan {
    return { devices: found.devices.map((device) => toDevice(device, directories.sys)), warnings };
  }

  return {
    async scan(notice) {
      if (answerFromFile) {
        answerFromFile = false;
        changed();
        return scanWith([]);
      }
      const findings = await currentDiscovery(notice).scan(notice);
      if (!findings) return undefined;
      found = { devices: findings.devices, shared: findings.shared };
      return scanWith([...findings.warnings, ...save()]);
    },
    explain: (devices) => (builtIn && devices.length === 0 ? ["no device answered, or none passed the filters"] : []),
    edits,
    close,
  };
}

/** For `discover` and `doctor`, which call the handlers that registered with the agent and open no socket. */
function storedRegistrations({ directories, clock }: SourceContext): ExternalHandlers {
  const { content, readError } = registrationsFile(directories.state);
  if (readError) throw new Error(readError.message);
  return { registry: new Registry(content?.registrations ?? []), clock, graceMs: () => PREVIEW_MS, awaitsSilent: true };
}

function toDevice(device: DiscoveredDevice, sysRoot: string): Device {
  const { id, properties, nodes, mounts } = device;
  const hardware = hardwareOfDiscovered(sysRoot, device);
  return { id: toDeviceId(id), numaNodes: [], attributes: properties, nodes, mounts, hardware };
}

/** Each property becomes a variable with one value for each device, in the same order, joined with commas. */
function edits(granted: readonly Device[]): ContainerEdits {
  const devices = [...new Set(granted)];
  const names = new Set(devices.flatMap(({ attributes }) => Object.keys(attributes)));
  const valuesOf = (name: string): string[] =>
    devices.map(({ attributes }) => (Object.hasOwn(attributes, name) && attributes[name]) || "");
  return withDistinctPaths({
    ...NO_EDITS,
    env: Object.fromEntries(Array.from(names, (name) => [name, valuesOf(name).join()])),
    nodes: devices.flatMap(({ nodes }) => nodes),
    mounts: devices.flatMap(({ mounts = [] }) => mounts),
  });
}
