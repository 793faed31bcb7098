import { blake2b } from "@noble/hashes/blake2.js";
import { AKRI_GROUP } from "./objects.ts";

/** Six hex digits. `node` is absent for a shared device, so that every node computes the same name. */
export function instanceHash(deviceId: string, node?: string): string {
  return Buffer.from(blake2b(Buffer.from(`${deviceId}${node ?? ""}`), { dkLen: 3 })).toString("hex");
}

export function instanceName(configuration: string, hash: string): string {
  return `${configuration}-${hash}`;
}

export function cdiName(configuration: string, hash: string): string {
  return `${AKRI_GROUP}/${configuration}=${hash}`;
}

/** The extended resource of an Instance or a Configuration. */
export function resourceName(name: string): string {
  return `${AKRI_GROUP}/${name}`;
}

/**
 * A device ID of an Instance's or a Configuration's resource. An Instance's is also the slot's key in
 * `deviceUsage`.
 */
export function slotName(owner: string, index: number): string {
  return `${owner}-${index}`;
}

export function slotIndex(owner: string, slot: string): number | undefined {
  const index = Number(slot.slice(owner.length + 1));
  return Number.isSafeInteger(index) && index >= 0 && slotName(owner, index) === slot ? index : undefined;
}

/** A node's three field managers, each of which applies one part of an object. */
export function fieldManagers(node: string): { spec: string; finalizer: string; slots: string } {
  return { spec: node, finalizer: `${node}-fin`, slots: `dp-${node}` };
}
