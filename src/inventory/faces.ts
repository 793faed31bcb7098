import type { Api, Backend, RegistrationStatus } from "../model/backend.ts";
import type { Resource } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import { CoalescingTimer } from "../runtime/coalescing-timer.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Problems } from "../runtime/problems.ts";
import { some } from "../runtime/text.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { API_NAMES, apiOf, type Books, otherThan, settleContest } from "./contest.ts";
import { OverlapReporter } from "./overlap-reporter.ts";

const HOLDER_POLL_MS = 1000;
/** An Allocate that was answered just before the withdrawal takes a moment to reach kubelet's books. */
const SETTLE_MS = 200;

export interface DraFace extends Backend {
  heldIds(name: string): ReadonlySet<string>;
}

export interface FacesOptions {
  readonly clock: Clock;
  readonly problems: Problems;
  readonly plugins: Backend;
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
  private readonly overlaps: OverlapReporter;
  private readonly recheck: CoalescingTimer;
  private dra?: DraFace;

  constructor(private readonly options: FacesOptions) {
    this.switches = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 100, capMs: 10_000 },
      handle: (name) => this.settle(name),
      onError: (name, error) => options.problems.set("switch", name, [messageOf(error)]),
    });
    this.recheck = new CoalescingTimer(options.clock, () => this.refresh());
    this.overlaps = new OverlapReporter(options.clock, options.problems, () => [...this.wanted.values()]);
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
    this.overlaps.changed();
  }

  /** For when the resource, or who holds it, has changed. With DRA in use that can bear on any other. */
  refresh(changed?: string): void {
    const books = this.dra && this.booksNow(this.dra);
    for (const name of books || !changed ? this.settled.keys() : [changed]) {
      const resource = this.wanted.get(name);
      if (!resource || !this.settled.has(name)) continue;
      const { offered, awaitsPods } = books ? settleContest(resource, books) : { offered: resource, awaitsPods: false };
      if (awaitsPods) this.recheck.set(HOLDER_POLL_MS);
      if (name !== changed && Bun.deepEquals(offered.devices, this.served.get(name)?.devices)) continue;
      this.served.set(name, offered);
      this.faceOf(apiOf(resource)).offer(offered);
    }
  }

  /** As it is offered now, which during a switch is through the API that it is leaving. */
  offered(name: string): Resource | undefined {
    return this.served.get(name);
  }

  standing(name: string): RegistrationStatus {
    const resource = this.served.get(name);
    return resource ? this.faceOf(apiOf(resource)).registrationStatus(name) : { registered: false, backoffMs: 0 };
  }

  stop(): Promise<void> {
    this.recheck.close();
    this.overlaps.close();
    return this.switches.stop();
  }

  private faceOf(api: Api): Backend {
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
    const [from, to] = [otherThan(apiOf(asked)), apiOf(asked)];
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

  /** Each API is asked for its holders once at most, since for one of them that means reading kubelet's checkpoint. */
  private booksNow(dra: DraFace): Books {
    const wanted = Map.groupBy(this.wanted.values(), apiOf);
    const held: Partial<Record<Api, ReadonlyMap<string, string>>> = {};
    return {
      wantedThrough: (api) => wanted.get(api) ?? [],
      claimedIds: (name) => dra.heldIds(name),
      heldThrough: (api) => (held[api] ??= this.faceOf(api).heldDevices()),
    };
  }
}

function only(resource: Resource, ids: ReadonlySet<string>): Resource {
  const slots = new Map([...resource.slots].filter(([id]) => ids.has(id)));
  return { ...resource, slots, devices: [...new Set(slots.values())] };
}
