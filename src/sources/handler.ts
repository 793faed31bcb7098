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
import { inBatches } from "../runtime/in-batches.ts";
import { sharedCall } from "../runtime/shared-call.ts";
import { StoredFile } from "../runtime/stored-file.ts";
import { Registry, registrationsFile } from "./handlers/external/registry.ts";
import type { ExternalHandlers } from "./handlers/external/subscription.ts";
import type { Discovery } from "./handlers/handler.ts";
import { type HandlerContext, openHandler } from "./handlers/open-handler.ts";
import { requestOf } from "./handlers/resource-request.ts";
import type { HardwareSources } from "./hardware/hardware.ts";
import { hardwareOfDiscovered, unhealthyFrom } from "./hardware-keys.ts";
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
  let storedHandlers: ExternalHandlers;
  const handlers: HandlerContext = {
    clock,
    hardware,
    devDirectory: directories.dev,
    externalHandlers: context.handlers ?? (() => storedHandlers),
    settings: () => spec,
  };
  const builtIn = spec.handler ? undefined : sourceOf(spec);
  const path = join(stateDirectoryOf(directories, spec.name), "found.json");
  const file = dryRun ? undefined : new StoredFile(path, FoundFile);
  let found: HandlerDevices = { devices: [], shared: false };
  let hasReadFile = false;
  let fileError: string | undefined;
  let closed = false;
  let current: { readonly request: DiscoveryRequest; readonly discovery: Discovery } | undefined;

  function stopDiscovery(): void {
    current?.discovery.close?.();
    current = undefined;
  }

  /** Restarts the discovery if a secret file has changed, and stops it if one cannot be read. */
  async function currentDiscovery(notice: Notice): Promise<Discovery | undefined> {
    let request: DiscoveryRequest | undefined;
    try {
      request = await requestOf(spec, notice);
    } finally {
      if (!Bun.deepEquals(request, current?.request)) stopDiscovery();
    }
    if (spec.handler && !context.handlers) storedHandlers ??= await storedRegistrations(context);
    if (closed) return undefined;
    current ??= { request, discovery: openHandler(handlers, { ...request, previous: found }, changed) };
    return current.discovery;
  }

  const save = sharedCall(async () => {
    const error = await file?.save({ ...found, builtIn }).then(() => file.formatError, messageOf);
    if (error === fileError) return;
    fileError = error;
    changed();
  });

  async function scanWith(warnings: readonly string[], doubt?: string): Promise<Scan> {
    return { devices: await inBatches(found.devices, (device) => toDevice(device, directories.sys)), warnings, doubt };
  }

  return {
    async scan(notice) {
      if (file && !hasReadFile) {
        hasReadFile = true;
        const { content } = await file.read();
        if (content && content.builtIn === builtIn) found = content;
        changed();
        // A search of the network takes seconds and may fail, so the first scan gives the stored list without waiting.
        return builtIn ? scanWith([], "the first search has not ended") : undefined;
      }
      const findings = await (await currentDiscovery(notice))?.scan(notice);
      if (!findings) return undefined;
      found = { devices: findings.devices, shared: findings.shared };
      void save();
      return scanWith([...findings.warnings, ...(fileError ? [fileError] : [])], findings.doubt);
    },
    explain: (devices) => (builtIn && devices.length === 0 ? ["no device answered, or none passed the filters"] : []),
    edits,
    close() {
      closed = true;
      stopDiscovery();
    },
  };
}

/** For `discover` and `doctor`, which call the handlers that registered with the agent and open no socket. */
async function storedRegistrations({ directories, clock }: SourceContext): Promise<ExternalHandlers> {
  const { content, readError } = await registrationsFile(directories.state).read();
  if (readError) throw new Error(readError.message);
  return { registry: new Registry(content?.registrations ?? []), clock, graceMs: () => PREVIEW_MS, awaitsSilent: true };
}

async function toDevice(device: DiscoveredDevice, sysRoot: string): Promise<Device> {
  const { id, properties, nodes, mounts } = device;
  const keys = await hardwareOfDiscovered(sysRoot, device).then((hardware) => ({ hardware }), unhealthyFrom);
  return { id: toDeviceId(id), numaNodes: [], attributes: properties, nodes, mounts, ...keys };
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
