import type { Device } from "../model/device.ts";
import type { Api, Face, Standing } from "../model/face.ts";
import type { Resource } from "../model/resource.ts";
import type { Cancel, Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Problems } from "../runtime/problems.ts";
import { some } from "../runtime/text.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { touchingAnyOf } from "./overlaps.ts";

const HOLDER_POLL_MS = 1000;
/** An Allocate that was answered just before the withdrawal takes a moment to reach kubelet's books. */
const SETTLE_MS = 200;

const API_NAMES: Record<Api, string> = { "device-plugin": "the device plugin API", dra: "DRA" };

export interface DraFace extends Face {
  heldIds(name: string): ReadonlySet<string>;
}

export interface FacesOptions {
  readonly clock: Clock;
  readonly problems: Problems;
  readonly plugins: Face;
  /** Called only once DRA is needed. */
  readonly loadDra: () => DraFace;
  readonly hasPreparedClaims: (name: string) => boolean;
}

/** Gives each resource to the API that it asks for, and sees that no hardware is offered through both. */
export class Faces {
  private readonly wanted = new Map<string, Resource>();
  /** The resources that the other face has no part in any more. */
  private readonly settled = new Map<string, Api>();
  private readonly served = new Map<string, Resource>();
  private readonly switches: WorkQueue<string>;
  private dra?: DraFace;
  private cancelRecheck?: Cancel;

  constructor(private readonly options: FacesOptions) {
    this.switches = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 100, capMs: 10_000 },
      handle: (name) => this.settle(name),
      onError: (name, error) => options.problems.set("switch", name, [messageOf(error)]),
    });
  }

  set(name: string, resource: Resource | undefined): void {
    if (!resource) {
      for (const map of [this.wanted, this.settled, this.served]) map.delete(name);
      for (const face of [this.options.plugins, this.dra]) face?.withdraw(name);
      this.options.problems.set("switch", name, []);
    } else {
      this.wanted.set(name, resource);
      if (this.settled.get(name) !== apiOf(resource)) this.begin(resource);
    }
    this.refresh(name);
  }

  /** For when the resource, or who holds it, has changed. With DRA in use that can bear on any other. */
  refresh(changed?: string): void {
    for (const name of this.dra || !changed ? this.settled.keys() : [changed]) {
      const resource = this.wanted.get(name);
      if (!resource || !this.settled.has(name)) continue;
      const offered = this.dra ? this.withoutContested(resource, this.dra) : resource;
      if (name !== changed && Bun.deepEquals(offered.devices, this.served.get(name)?.devices)) continue;
      this.served.set(name, offered);
      this.faceOf(apiOf(resource)).offer(offered);
    }
  }

  /** As it is offered now, which during a switch is through the API that it is leaving. */
  offered(name: string): Resource | undefined {
    return this.served.get(name);
  }

  standing(name: string): Standing {
    const resource = this.served.get(name);
    return resource ? this.faceOf(apiOf(resource)).standing(name) : { registered: false, backoffMs: 0 };
  }

  stop(): Promise<void> {
    this.cancelRecheck?.();
    return this.switches.stop();
  }

  private faceOf(api: Api): Face {
    if (api === "device-plugin") return this.options.plugins;
    this.dra ??= this.options.loadDra();
    return this.dra;
  }

  private begin(resource: Resource): void {
    const { name } = resource;
    const involvesDra = apiOf(resource) === "dra" || this.dra?.isServing(name) || this.options.hasPreparedClaims(name);
    if (involvesDra) {
      this.settled.delete(name);
      this.switches.retryNow(name);
    } else {
      this.settled.set(name, "device-plugin");
      this.options.problems.set("switch", name, []);
    }
  }

  private async settle(name: string): Promise<Outcome> {
    const { problems } = this.options;
    const asked = this.wanted.get(name);
    if (!asked || this.settled.has(name)) return undefined;
    const [from, to]: [Api, Api] = apiOf(asked) === "dra" ? ["device-plugin", "dra"] : ["dra", "device-plugin"];
    const old = this.faceOf(from);
    const held = await old.heldIds(name);
    if (this.wanted.get(name) !== asked || this.settled.has(name)) return { againInMs: 0 };

    const doubt = old.doubtOver?.(name);
    if (held.size > 0 || doubt) {
      const remainder = { ...only(asked, held), api: from };
      this.served.set(name, remainder);
      old.offerToHolders(remainder);
      const reason = doubt ? `: ${doubt}` : ` once the pods that hold ${some([...held].sort())} have gone`;
      problems.set("switch", name, [`it ${doubt ? "cannot yet move" : "moves"} to ${API_NAMES[to]}${reason}`]);
      return { againInMs: HOLDER_POLL_MS };
    }
    if (old.isServing(name)) {
      old.withdraw(name);
      return { againInMs: SETTLE_MS };
    }
    problems.set("switch", name, []);
    this.settled.set(name, to);
    this.faceOf(to);
    this.refresh(name);
    return undefined;
  }

  /** Hardware that both APIs are asked to offer stays with DRA while a claim holds it. Otherwise DRA goes without. */
  private withoutContested(resource: Resource, dra: DraFace): Resource {
    const claimed = ({ name, slots }: Resource): Device[] =>
      [...dra.heldIds(name)].flatMap((id) => slots.get(id) ?? []);
    const isDra = apiOf(resource) === "dra";
    const own = new Set(isDra ? claimed(resource) : []);
    const faults = new Map<Device, string>();
    const heldElsewhere = (isDra ? this.options.plugins : dra).heldDevices();
    for (const rival of this.wanted.values()) {
      if (apiOf(rival) === apiOf(resource)) continue;
      const isContested = touchingAnyOf(isDra ? rival.devices : claimed(rival));
      const fault = `its hardware is offered as ${rival.name}, through ${API_NAMES[apiOf(rival)]}`;
      for (const device of resource.devices) if (!own.has(device) && isContested(device)) faults.set(device, fault);
    }
    // A resource that was renamed, or has given a device up, is no rival any more. Its pods still are.
    for (const device of resource.devices) {
      const holder = own.has(device) ? undefined : heldElsewhere.get(device.id);
      if (holder === undefined || faults.has(device)) continue;
      faults.set(device, `a pod holds it as ${holder}, through ${API_NAMES[isDra ? "device-plugin" : "dra"]}`);
      this.cancelRecheck ??= this.options.clock.after(HOLDER_POLL_MS, () => {
        this.cancelRecheck = undefined;
        this.refresh();
      });
    }
    if (faults.size === 0) return resource;
    const marked = new Map(Array.from(faults, ([device, fault]) => [device, { ...device, fault }]));
    return {
      ...resource,
      devices: resource.devices.map((device) => marked.get(device) ?? device),
      slots: new Map(Array.from(resource.slots, ([id, device]) => [id, marked.get(device) ?? device])),
    };
  }
}

function apiOf({ api = "device-plugin" }: Resource): Api {
  return api;
}

function only(resource: Resource, ids: ReadonlySet<string>): Resource {
  const slots = new Map([...resource.slots].filter(([id]) => ids.has(id)));
  return { ...resource, slots, devices: [...new Set(slots.values())] };
}
