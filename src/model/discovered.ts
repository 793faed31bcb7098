import * as v from "valibot";
import type { DeviceNode, Mount } from "./device.ts";

export const HandlerName = v.pipe(
  v.string(),
  v.regex(/^[!-~]{1,253}$/, "a handler's name must be 1 to 253 ASCII characters, without spaces"),
);

/** A device as a discovery handler describes it. */
export interface DiscoveredDevice {
  /** The handler's own ID. The Akri Instance's name, or the device ID, is derived from it. */
  readonly id: string;
  readonly properties: Readonly<Record<string, string>>;
  readonly mounts: readonly Mount[];
  /** A node's `link` need only be unique within its device. */
  readonly nodes: readonly DeviceNode[];
}

export interface HandlerDevices {
  /** The complete list, in any order. */
  readonly devices: readonly DiscoveredDevice[];
  /** Whether other nodes may see the same devices. */
  readonly shared: boolean;
}

const paths = { hostPath: v.string(), containerPath: v.string() };

/** The schema for reading a stored list. */
export const HandlerDevices: v.GenericSchema<HandlerDevices> = v.object({
  shared: v.boolean(),
  devices: v.array(
    v.object({
      id: v.string(),
      properties: v.record(v.string(), v.string()),
      mounts: v.array(v.object({ ...paths, readOnly: v.boolean() })),
      nodes: v.array(v.object({ ...paths, permissions: v.string(), link: v.optional(v.string()) })),
    }),
  ),
});

export interface DiscoveryRequest {
  /** The handler's name. */
  readonly name: string;
  /** Asks the external handler of that name, even if a built-in one has the same. */
  readonly external?: boolean;
  readonly details: string;
  readonly properties: ReadonlyMap<string, Uint8Array>;
  /** The property values that are secret, and must not reach Instances, pods or logs. */
  readonly secrets?: readonly Uint8Array[];
  /** The devices found before a restart, an edit or a change of credentials. */
  readonly previous?: HandlerDevices;
}

/** Whether the pair is valid as an environment variable. */
export function isVariable(name: string, value: string): boolean {
  return /^[^=\0]+$/.test(name) && !value.includes("\0");
}
