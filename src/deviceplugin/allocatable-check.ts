import type { KubeletView } from "../kubelet/pod-resources.ts";
import { healthySlotIds, type Resource } from "../model/resource.ts";
import { CoalescingTimer } from "../runtime/coalescing-timer.ts";
import { count, some } from "../runtime/text.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { PluginContext } from "./kubelet-link.ts";
import type { Registration } from "./registration.ts";

const ROUTINE_MS = 30_000;
const SOON_MS = 1000;
/** A busy kubelet is given this long to take in a list before a difference is believed. */
const PATIENCE_MS = 2000;
/** Taking the name straight back from another plugin would start a fight, but its list can outlive it. */
const YIELD_MS = 60_000;

/** What has been seen of one registration since it was last made. */
interface Findings {
  readonly registeredAt: number;
  /** The list being compared, and when a difference from it is believed. */
  readonly list: Resource;
  believeAt: number;
  usurpedAt?: number;
}

/**
 * Compares kubelet's books with the lists sent. A stream stays open after another plugin has taken its name, and
 * after that plugin has left and taken the devices with it: only kubelet's books show either.
 */
export class AllocatableCheck {
  private readonly queue: WorkQueue<void>;
  private readonly findings = new WeakMap<Registration, Findings>();
  /** How often in a row registering again has not helped. It may never, if these are another kubelet's books. */
  private readonly repairs = new WeakMap<Registration, number>();
  private readonly alarm: CoalescingTimer;

  constructor(
    private readonly context: PluginContext,
    private readonly registrations: () => Iterable<Registration>,
  ) {
    this.alarm = new CoalescingTimer(context.clock, () => this.queue.retryNow());
    this.queue = new WorkQueue({
      clock: context.clock,
      random: context.random,
      backoff: { firstMs: SOON_MS, capMs: ROUTINE_MS },
      handle: () => this.run(),
      onError: (_, error) => context.log("debug", `skipped checking kubelet's view: ${error}`),
    });
  }

  soon(): void {
    this.alarm.set(SOON_MS);
  }

  stop(): Promise<void> {
    this.alarm.close();
    return this.queue.stop();
  }

  private async run(): Promise<Outcome> {
    const registered = [...this.registrations()].filter(({ registeredAt }) => registeredAt !== undefined);
    if (registered.length === 0) return undefined;
    const view = await this.context.host.kubeletView();
    const undecided = registered.filter((registration) => !this.decide(registration, view));
    return { againInMs: undecided.length > 0 ? SOON_MS : ROUTINE_MS };
  }

  /** False while a difference is too young to act on. */
  private decide(registration: Registration, view: KubeletView): boolean {
    const { clock, problems } = this.context;
    const findings = this.findingsFor(registration);
    if (!findings) return true;
    const { name, slots } = findings.list;
    const held = view.get(name) ?? new Set();
    const offered = healthySlotIds(findings.list);
    const foreign = [...held].filter((id) => !slots.has(id));
    const agreed = held.size === offered.length && offered.every((id) => held.has(id));
    const difference = `kubelet holds ${held.size} of the ${count(offered.length, "device")} offered`;

    if (findings.usurpedAt !== undefined) {
      // Even books that agree again are no proof: Allocate still goes to the other plugin.
      if (foreign.length === 0 || clock.now() >= findings.usurpedAt + YIELD_MS) {
        registration.fail("taking the name back from another plugin");
      }
    } else if (agreed) {
      findings.believeAt = clock.now();
      this.repairs.delete(registration);
      problems.set("audit", name, []);
    } else if (clock.now() < findings.believeAt) {
      return false;
    } else if (foreign.length > 0) {
      findings.usurpedAt = clock.now();
      const theirs = some(foreign.sort(), 3);
      problems.set("audit", name, [`another plugin has registered this name; kubelet holds its devices (${theirs})`]);
    } else {
      const repairs = this.repairs.get(registration) ?? 0;
      if (repairs > 0)
        problems.set("audit", name, [`${difference}, even after registering again; is kubelet.rootDir right?`]);
      if (clock.now() < findings.registeredAt + YIELD_MS * (2 ** repairs - 1)) return true;
      this.repairs.set(registration, repairs + 1);
      registration.fail(difference);
    }
    return true;
  }

  private findingsFor(registration: Registration): Findings | undefined {
    const { registeredAt } = registration;
    if (registeredAt === undefined) return undefined;
    const known = this.findings.get(registration);
    const list = registration.resource.get();
    if (known?.registeredAt === registeredAt && known.list === list) return known;
    const usurpedAt = known?.registeredAt === registeredAt ? known.usurpedAt : undefined;
    const findings = { registeredAt, list, believeAt: this.context.clock.now() + PATIENCE_MS, usurpedAt };
    this.findings.set(registration, findings);
    return findings;
  }
}
