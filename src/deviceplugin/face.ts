import type { HeldDevices } from "../kubelet/held-devices.ts";
import type { Face } from "../model/face.ts";
import type { Reconciler } from "./reconciler.ts";

/** The device plugin API, as the inventory sees it. */
export function pluginFace(reconciler: Reconciler, held: HeldDevices): Face {
  return {
    offer: (resource) => reconciler.offer(resource),
    offerToHolders: (resource) => reconciler.offer(resource),
    withdraw: (name) => reconciler.withdraw(name),
    isServing: (name) => reconciler.isServing(name),
    heldIds: (name) => held.granted(name),
    heldDevices: () => held.grantedDevices(),
    standing: (name) => reconciler.standing(name),
  };
}
