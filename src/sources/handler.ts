import { readFileSync } from "node:fs";
import { join } from "node:path";
import { stateDirectoryOf } from "../config/config.ts";
import type { HandlerSource } from "../config/handler-schema.ts";
import { withDistinctPaths } from "../model/container-paths.ts";
import { type ContainerEdits, type Device, NO_EDITS } from "../model/device.ts";
import { type DiscoveredDevice, type DiscoveryRequest, HandlerDevices } from "../model/discovered.ts";
import { toDeviceId } from "../model/names.ts";
import { cannot, messageOf } from "../runtime/errors.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { stat } from "../runtime/files.ts";
import { StoredFile } from "../runtime/stored-file.ts";
import { Registry, registrationsFile } from "./handlers/external/registry.ts";
import type { ExternalHandlers } from "./handlers/external/subscription.ts";
import type { Discovery } from "./handlers/handler.ts";
import { type HandlerContext, openHandler } from "./handlers/open-handler.ts";
import type { HardwareSources } from "./hardware/hardware.ts";
import { hardwareOfDiscovered } from "./hardware-keys.ts";
import type { Source, SourceContext } from "./source.ts";

/** How long `discover` and `doctor` wait for a handler that says nothing. */
const PREVIEW_MS = 3000;
const MAX_PROPERTY_BYTES = 1024 * 1024;

/** The devices that an external handler lists. They are kept on disk: after a reboot, kubelet starts before its pods. */
export function handlerSource(
  resource: string,
  spec: HandlerSource,
  context: SourceContext,
  hardware: HardwareSources,
  changed: () => void,
): Source {
  const { directories, clock, dryRun } = context;
  const handlers: HandlerContext = {
    clock,
    hardware,
    devDirectory: directories.dev,
    externalHandlers: context.handlers ?? (() => asLastRegistered(context)),
    settings: () => ({}),
  };
  const file = dryRun
    ? undefined
    : new StoredFile(join(stateDirectoryOf(directories, resource), "found.json"), HandlerDevices);
  let found: HandlerDevices = file?.content ?? { devices: [], shared: false };
  let current: { readonly request: DiscoveryRequest; readonly discovery: Discovery } | undefined;

  function close(): void {
    current?.discovery.close?.();
    current = undefined;
  }

  /** None goes on with a secret that has changed or been removed. */
  function discovery(notice: Notice): Discovery {
    let request: DiscoveryRequest | undefined;
    try {
      request = requestOf(spec, notice);
    } finally {
      if (!Bun.deepEquals(request, current?.request)) close();
    }
    current ??= { request, discovery: openHandler(handlers, { ...request, previous: found }, changed) };
    return current.discovery;
  }

  function remember(): string[] {
    try {
      file?.save(found);
      return file?.readError ? [file.readError.message] : [];
    } catch (error) {
      return [messageOf(error)];
    }
  }

  return {
    async scan(notice) {
      const findings = await discovery(notice).scan(notice);
      if (!findings) return undefined;
      found = { devices: findings.devices, shared: findings.shared };
      const devices = found.devices.map((device) => toDevice(device, directories.sys));
      return { devices, warnings: [...findings.warnings, ...remember()] };
    },
    edits,
    close,
  };
}

/** For a process that is not the agent: it calls the handlers itself, and leaves the agent's socket alone. */
function asLastRegistered({ directories, clock }: SourceContext): ExternalHandlers {
  const { content, readError } = registrationsFile(directories.state);
  if (readError) throw new Error(readError.message);
  return { registry: new Registry(content?.registrations ?? []), clock, graceMs: () => PREVIEW_MS, awaitsSilent: true };
}

function requestOf({ name, details, properties, secretFiles }: HandlerSource, notice: Notice): DiscoveryRequest {
  for (const path of Object.values(secretFiles)) notice.content(path);
  const plain = Object.entries(properties).map(([key, text]) => [key, Buffer.from(text)] as const);
  const secret = Object.entries(secretFiles).map(([key, path]) => [key, readSecret(path)] as const);
  return {
    name,
    external: true,
    details,
    properties: new Map([...plain, ...secret]),
    secrets: secret.map(([, value]) => value),
  };
}

function readSecret(path: string): Buffer {
  try {
    const stats = stat(path);
    if (stats && (!stats.isFile() || stats.size > MAX_PROPERTY_BYTES)) {
      throw new Error("it is not a regular file of at most 1 MiB");
    }
    return readFileSync(path);
  } catch (error) {
    throw cannot(`read ${path}`, error);
  }
}

function toDevice(device: DiscoveredDevice, sysRoot: string): Device {
  const { id, properties, nodes, mounts } = device;
  const hardware = hardwareOfDiscovered(sysRoot, device);
  return { id: toDeviceId(id), numaNodes: [], attributes: properties, nodes, mounts, hardware };
}

/** Each variable has one value for each device, in the same order, joined with commas. */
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
