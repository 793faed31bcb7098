import type { HeldDevices } from "../kubelet/held-devices.ts";
import type { Backend } from "../model/backend.ts";
import type { Reconciler } from "./reconciler.ts";

/** The device plugin API, as the inventory sees it. */
export function pluginFace(reconciler: Reconciler, held: HeldDevices): Backend {
  return {
    offer: (resource) => reconciler.offer(resource),
    offerToHolders: (resource) => reconciler.offer(resource),
    withdraw: (name) => reconciler.withdraw(name),
    isServing: (name) => reconciler.isServing(name),
    heldIds: (name) => held.granted(name),
    heldDevices: () => held.grantedDevices(),
    registrationStatus: (name) => reconciler.registrationStatus(name),
  };
}
