import type { AllocationTracker } from "../allocations/tracker.ts";
import { API_NAMES, type Api, type Backend, type RegistrationStatus } from "../model/backend.ts";
import { apiOf, type Resource } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Lazy } from "../runtime/lazy.ts";
import type { Problems } from "../runtime/problems.ts";
import { some } from "../runtime/text.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { NodeState } from "./node-state.ts";

/** An Allocate that was answered just before a withdrawal takes a moment to reach kubelet's checkpoint. */
const CHECKPOINT_DELAY_MS = 200;

export interface ApiSwitchOptions {
  readonly clock: Clock;
  readonly problems: Problems;
  readonly state: NodeState;
  readonly tracker: AllocationTracker;
  readonly plugins: Backend;
  readonly dra: Lazy<Backend>;
}

/**
 * Passes each resource from NodeState to the backend of its API. When a resource's `api` changes, the old backend keeps
 * serving the replicas that pods hold, and the new one starts only after the last of those pods has gone.
 */
export class ApiSwitch {
  private readonly served = new Map<string, Resource>();
  /** The API of each resource that has no holder and no registration left on the other one. */
  private readonly activeApi = new Map<string, Api>();
  private readonly waitingForPods = new Set<string>();
  /** When a resource that was just withdrawn from its old API may be checked for holders again. */
  private readonly notBefore = new Map<string, number>();
  private readonly switches: WorkQueue<string>;

  constructor(private readonly options: ApiSwitchOptions) {
    this.switches = new WorkQueue({
      clock: options.clock,
      handle: (name) => this.switchApi(name),
      onError: (name, error) => options.problems.set("switch", name, [messageOf(error)]),
    });
    options.state.subscribe((name) => this.onChange(name));
    options.tracker.subscribe((name) => this.waitingForPods.has(name) && this.switches.add(name));
  }

  /** The resource as its backend has it. During a switch that is the old API, with only the held replicas. */
  servedAs(name: string): Resource | undefined {
    return this.served.get(name);
  }

  registrationStatus(name: string): RegistrationStatus {
    const resource = this.served.get(name);
    return resource ? this.backend(apiOf(resource)).registrationStatus(name) : { registered: false, backoffMs: 0 };
  }

  stop(): Promise<void> {
    return this.switches.stop();
  }

  private onChange(name: string): void {
    const { state, plugins, dra } = this.options;
    const resource = state.get(name)?.offered;
    if (!resource) {
      for (const map of [this.activeApi, this.served]) map.delete(name);
      for (const backend of [plugins, dra.loaded]) backend?.withdraw(name);
      this.setWaiting(name, undefined);
    } else if (this.activeApi.get(name) === apiOf(resource)) this.serve(resource);
    else if (apiOf(resource) === "device-plugin" && !this.isServing("dra", name) && !this.blocker(name, "dra")) {
      // The common case needs no answer from kubelet, so it does not wait in the queue.
      this.activate(resource);
    } else {
      this.activeApi.delete(name);
      this.switches.retryNow(name);
    }
  }

  private async switchApi(name: string): Promise<Outcome> {
    const { state, tracker, clock } = this.options;
    const againInMs = (this.notBefore.get(name) ?? 0) - clock.now();
    if (againInMs > 0) return { againInMs };
    this.notBefore.delete(name);
    // Known holders are served without waiting for kubelet, which at a boot is about to admit their pods.
    const asked = state.get(name)?.offered;
    if (asked && !this.blocker(name, otherThan(apiOf(asked)))) await tracker.refresh();
    const { offered: resource, wanted } = state.get(name) ?? {};
    if (!resource || !wanted || this.activeApi.has(name)) return undefined;

    const from = otherThan(apiOf(resource));
    const blocker = this.blocker(name, from);
    this.setWaiting(name, blocker);
    if (blocker) {
      const held = this.heldIds(name, from);
      // From `wanted`, since conflicts under the new API must not make the holders' devices unhealthy under the old.
      const slots = new Map([...wanted.slots].filter(([id]) => held.has(id)));
      this.serve({ ...wanted, api: from, slots, devices: [...new Set(slots.values())] }, true);
    } else if (this.isServing(from, name)) {
      this.backend(from).withdraw(name);
      this.notBefore.set(name, clock.now() + CHECKPOINT_DELAY_MS);
      return { againInMs: CHECKPOINT_DELAY_MS };
    } else this.activate(resource);
    return undefined;
  }

  /**
   * Says why the resource cannot leave this API yet. An unreadable checkpoint does not block it: the pod list and the
   * last known holders stand in, or a change to kubelet's private format would stop all DRA resources.
   */
  private blocker(name: string, from: Api): string | undefined {
    const to = API_NAMES[otherThan(from)];
    const unknown = from === "dra" && this.options.tracker.readErrorFor(from, name);
    if (unknown) return `it cannot yet move to ${to}: ${unknown}`;
    const held = [...this.heldIds(name, from)].sort();
    return held.length > 0 ? `it moves to ${to} once the pods that use ${some(held)} have gone` : undefined;
  }

  private heldIds(name: string, api: Api): Set<string> {
    return new Set(this.options.tracker.of(name).flatMap((one) => (one.api === api ? one.replicaId : [])));
  }

  private activate(resource: Resource): void {
    this.activeApi.set(resource.name, apiOf(resource));
    this.setWaiting(resource.name, undefined);
    this.serve(resource);
  }

  private serve(resource: Resource, holdersOnly = false): void {
    if (this.served.get(resource.name) === resource) return;
    this.served.set(resource.name, resource);
    this.backend(apiOf(resource)).offer(resource, holdersOnly);
  }

  private setWaiting(name: string, blocker: string | undefined): void {
    if (blocker) this.waitingForPods.add(name);
    else this.waitingForPods.delete(name);
    this.options.problems.set("switch", name, blocker ? [blocker] : []);
    this.options.tracker.pollWhile(this, this.waitingForPods.size > 0);
  }

  private isServing(api: Api, name: string): boolean {
    return (api === "dra" ? this.options.dra.loaded : this.options.plugins)?.isServing(name) ?? false;
  }

  private backend(api: Api): Backend {
    return api === "dra" ? this.options.dra.get() : this.options.plugins;
  }
}

function otherThan(api: Api): Api {
  return api === "dra" ? "device-plugin" : "dra";
}
