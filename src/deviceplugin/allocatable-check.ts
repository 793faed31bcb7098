import type { KubeletView } from "../kubelet/pod-resources.ts";
import { healthySlotIds, type Resource } from "../model/resource.ts";
import { CoalescingTimer } from "../runtime/coalescing-timer.ts";
import { count, some } from "../runtime/text.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { PluginContext } from "./kubelet-link.ts";
import type { Registration } from "./registration.ts";

const INTERVAL_MS = 30_000;
const SOON_MS = 1000;
/** A difference counts only after this long, since a busy kubelet takes time to process a list. */
const SETTLE_MS = 2000;
/**
 * How long the resource name is left to another plugin. Registering again at once would make the two take turns, and
 * waiting for ever would not do, since kubelet can keep that plugin's list after it has exited.
 */
const RETAKE_DELAY_MS = 60_000;

/** What the check has seen of a resource since it last registered. */
interface CheckState {
  readonly registeredAt: number;
  readonly list: Resource;
  /** When a difference from `list` starts to count. */
  graceEndsAt: number;
  /** When kubelet was first seen to hold another plugin's devices under this name. */
  takenOverAt?: number;
}

/**
 * Compares the devices that kubelet reports as allocatable with those sent, and registers again if they differ. Our
 * ListAndWatch stream stays open when another plugin registers the same name, and when that plugin exits and kubelet
 * drops the resource, so the stream shows neither.
 */
export class AllocatableCheck {
  private readonly queue: WorkQueue<void>;
  private readonly states = new WeakMap<Registration, CheckState>();
  /** How often in a row registering again has not helped. It never does if the socket is another kubelet's. */
  private readonly retries = new WeakMap<Registration, number>();
  private readonly timer: CoalescingTimer;

  constructor(
    private readonly context: PluginContext,
    private readonly registrations: () => Iterable<Registration>,
  ) {
    this.timer = new CoalescingTimer(context.clock, () => this.queue.retryNow());
    this.queue = new WorkQueue({
      clock: context.clock,
      random: context.random,
      backoff: { firstMs: SOON_MS, capMs: INTERVAL_MS },
      handle: () => this.run(),
      onError: (_, error) => context.log("debug", `skipped checking kubelet's allocatable devices: ${error}`),
    });
  }

  soon(): void {
    this.timer.set(SOON_MS);
  }

  stop(): Promise<void> {
    this.timer.close();
    return this.queue.stop();
  }

  private async run(): Promise<Outcome> {
    const registered = [...this.registrations()].filter(({ registeredAt }) => registeredAt !== undefined);
    if (registered.length === 0) return undefined;
    const view = await this.context.host.kubeletView();
    const pending = registered.filter((registration) => !this.decide(registration, view));
    return { againInMs: pending.length > 0 ? SOON_MS : INTERVAL_MS };
  }

  /** Acts on any difference for one resource. Returns false if there is one that is too recent to count. */
  private decide(registration: Registration, view: KubeletView): boolean {
    const { clock, problems } = this.context;
    const state = this.stateOf(registration);
    if (!state) return true;
    const { name, slots } = state.list;
    const held = view.get(name) ?? new Set();
    const offered = healthySlotIds(state.list);
    const foreign = [...held].filter((id) => !slots.has(id));
    const matches = held.size === offered.length && offered.every((id) => held.has(id));
    const difference = `kubelet lists ${held.size} of the ${count(offered.length, "device")} offered`;

    if (state.takenOverAt !== undefined) {
      // Register again even if the lists match by now: kubelet still sends Allocate to the other plugin.
      if (foreign.length === 0 || clock.now() >= state.takenOverAt + RETAKE_DELAY_MS) {
        registration.fail("taking the name back from another plugin");
      }
    } else if (matches) {
      state.graceEndsAt = clock.now();
      this.retries.delete(registration);
      problems.set("audit", name, []);
    } else if (clock.now() < state.graceEndsAt) {
      return false;
    } else if (foreign.length > 0) {
      state.takenOverAt = clock.now();
      const theirs = some(foreign.sort(), 3);
      problems.set("audit", name, [`another plugin has registered this name; kubelet lists its devices (${theirs})`]);
    } else {
      const retries = this.retries.get(registration) ?? 0;
      if (retries > 0)
        problems.set("audit", name, [`${difference}, even after registering again; is kubelet.rootDir right?`]);
      if (clock.now() < state.registeredAt + RETAKE_DELAY_MS * (2 ** retries - 1)) return true;
      this.retries.set(registration, retries + 1);
      registration.fail(difference);
    }
    return true;
  }

  private stateOf(registration: Registration): CheckState | undefined {
    const { registeredAt } = registration;
    if (registeredAt === undefined) return undefined;
    const known = this.states.get(registration);
    const list = registration.resource.get();
    if (known?.registeredAt === registeredAt && known.list === list) return known;
    const takenOverAt = known?.registeredAt === registeredAt ? known.takenOverAt : undefined;
    const state = { registeredAt, list, graceEndsAt: this.context.clock.now() + SETTLE_MS, takenOverAt };
    this.states.set(registration, state);
    return state;
  }
}
