import type { Api } from "../model/backend.ts";
import type { Device } from "../model/device.ts";
import type { Resource } from "../model/resource.ts";
import { touchingAnyOf } from "./overlaps.ts";

export const API_NAMES: Record<Api, string> = { "device-plugin": "the device plugin API", dra: "DRA" };

/** Who wants and who holds hardware, at one moment. */
export interface Books {
  readonly wantedThrough: (api: Api) => readonly Resource[];
  /** The replicas of a resource that DRA claims hold. */
  readonly claimedIds: (name: string) => ReadonlySet<string>;
  /** Each device that pods hold through an API, by ID, with its resource. */
  readonly heldThrough: (api: Api) => ReadonlyMap<string, string>;
}

export interface Verdict {
  /** With the devices that it has lost marked unhealthy. */
  readonly offered: Resource;
  /** Set where a pod of the other API is in the way. No event tells when that has gone. */
  readonly awaitsPods: boolean;
}

export function apiOf({ api = "device-plugin" }: Resource): Api {
  return api;
}

export function otherThan(api: Api): Api {
  return api === "dra" ? "device-plugin" : "dra";
}

/** Hardware that both APIs are asked to offer stays with DRA while a claim holds it. Otherwise DRA goes without. */
export function settleContest(resource: Resource, { wantedThrough, claimedIds, heldThrough }: Books): Verdict {
  const claimed = ({ name, slots }: Resource): Device[] => [...claimedIds(name)].flatMap((id) => slots.get(id) ?? []);
  const [isDra, other] = [apiOf(resource) === "dra", otherThan(apiOf(resource))];
  const own = new Set(isDra ? claimed(resource) : []);
  const open = resource.devices.filter((device) => !own.has(device));
  const faults = new Map<Device, string>();
  for (const rival of wantedThrough(other)) {
    const unhealthyReason = `its hardware is offered as ${rival.name}, through ${API_NAMES[other]}`;
    for (const device of open.filter(touchingAnyOf(isDra ? rival.devices : claimed(rival))))
      faults.set(device, unhealthyReason);
  }
  // A resource that was renamed, or has given a device up, is no rival any more. Its pods still are.
  const holders = heldThrough(other);
  const held = open.filter((device) => holders.has(device.id) && !faults.has(device));
  for (const device of held)
    faults.set(device, `a pod holds it as ${holders.get(device.id)}, through ${API_NAMES[other]}`);
  return { offered: withFaults(resource, faults), awaitsPods: held.length > 0 };
}

function withFaults(resource: Resource, faults: ReadonlyMap<Device, string>): Resource {
  if (faults.size === 0) return resource;
  const marked = new Map(Array.from(faults, ([device, unhealthyReason]) => [device, { ...device, unhealthyReason }]));
  return {
    ...resource,
    devices: resource.devices.map((device) => marked.get(device) ?? device),
    slots: new Map(Array.from(resource.slots, ([id, device]) => [id, marked.get(device) ?? device])),
    allocate: (granted) => resource.allocate(granted, [...faults.keys()]),
  };
}
