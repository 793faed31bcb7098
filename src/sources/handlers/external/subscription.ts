import type { DiscoveredDevice, DiscoveryRequest, HandlerDevices } from "../../../model/discovered.ts";
import type { Cancel, Clock } from "../../../runtime/clock.ts";
import { CoalescingTimer } from "../../../runtime/coalescing-timer.ts";
import { count } from "../../../runtime/text.ts";
import { discover } from "./discover.ts";
import { DiscoverStream, type DiscoverStreamOptions } from "./discover-stream.ts";
import { leakDetector } from "./leaks.ts";
import type { Registry } from "./registry.ts";

/** Each change costs writes to disk, to kubelet and to the API server, so those that follow closely are taken together. */
const QUIET_MS = 200;

/** The node's external handlers, as their users see them. */
export interface ExternalHandlers extends Partial<Pick<DiscoverStreamOptions, "discover">> {
  readonly registry: Registry;
  readonly clock: Clock;
  readonly graceMs: () => number;
  /** For a one-off scan: wait the grace period for each endpoint's first list, then name those that sent none. */
  readonly awaitsSilent?: boolean;
}

export interface HandlerStatus {
  /** Absent while nothing is known. */
  readonly found?: HandlerDevices;
  readonly warnings: readonly string[];
  /** The endpoints that have neither answered nor failed. Akri's handlers say nothing until they find something. */
  readonly silent: readonly string[];
  /** Whether the first grace period is still running. */
  readonly isEarly: boolean;
}

/** A device that no open call lists, within its grace period. */
interface Orphan {
  readonly device: DiscoveredDevice;
  readonly since: number;
  /** Absent for one from before this subscription, which may be any endpoint's. */
  readonly endpoint?: string;
}

/** One request to every endpoint of one handler name, those that register later included, with their lists merged. */
export class Subscription {
  private readonly feeds = new Map<string, DiscoverStream>();
  private readonly orphans = new Map<string, Orphan>();
  private readonly leaks: (device: DiscoveredDevice) => boolean;
  private readonly startedAt: number;
  private readonly unfollow: () => void;
  private known: boolean;
  private shared: boolean;
  private cancelExpiry?: Cancel;
  private readonly news: CoalescingTimer;
  private quietUntil = 0;

  constructor(
    private readonly handlers: ExternalHandlers,
    private readonly request: DiscoveryRequest,
    private readonly changed: () => void,
  ) {
    this.news = new CoalescingTimer(handlers.clock, () => {
      this.quietUntil = handlers.clock.now() + QUIET_MS;
      this.changed();
    });
    const { name, previous, secrets = [] } = request;
    this.startedAt = handlers.clock.now();
    this.leaks = leakDetector(secrets);
    [this.known, this.shared] = [previous !== undefined, previous?.shared ?? false];
    this.orphan(previous?.devices ?? []);
    this.unfollow = handlers.registry.follow(name, (renewed) => this.followRegistry(renewed));
    this.followRegistry();
  }

  look(): HandlerStatus {
    const { registry, clock, graceMs } = this.handlers;
    const isEarly = this.expire(clock.now() - graceMs());
    const registrations = registry.named(this.request.name);
    const feeds = registrations.flatMap(({ endpoint }) => this.feeds.get(endpoint) ?? []);
    const listed = [...feeds.flatMap(({ devices = [] }) => devices), ...this.orphans.values().map((one) => one.device)];
    // Of two with one ID, the first stands.
    const merged = [...new Map(listed.toReversed().map((device) => [device.id, device])).values()];
    const devices = merged.filter((device) => !this.leaks(device));

    const handler = `the handler ${JSON.stringify(this.request.name.slice(0, 80))}`;
    const warnings = [...this.feeds].flatMap(([at, { fault }]) => (fault ? `${handler} at ${at}: ${fault}` : []));
    if (registrations.length === 0) warnings.push(`${handler} is not registered`);
    if (registrations.some(({ shared }) => shared !== this.shared)) {
      warnings.push(`the endpoints of ${handler} disagree on whether devices are shared; the newest is followed`);
    }
    if (devices.length < merged.length) {
      warnings.push(`${handler} repeats a secret in ${count(merged.length - devices.length, "device")}, now withheld`);
    }
    return {
      found: this.known || !isEarly ? { devices, shared: this.shared } : undefined,
      warnings,
      silent: [...this.feeds].flatMap(([endpoint, { devices, fault }]) => (devices || fault ? [] : endpoint)),
      isEarly,
    };
  }

  close(): void {
    this.unfollow();
    this.cancelExpiry?.();
    this.news.close();
    for (const feed of this.feeds.values()) feed.close();
  }

  private followRegistry(renewed?: string): void {
    const registrations = this.handlers.registry.named(this.request.name);
    for (const [endpoint, feed] of this.feeds) {
      if (endpoint === renewed) feed.renew();
      if (registrations.some((one) => one.endpoint === endpoint)) continue;
      feed.close();
      this.feeds.delete(endpoint);
      this.orphan(feed.devices ?? [], endpoint);
    }
    for (const { endpoint } of registrations) if (!this.feeds.has(endpoint)) this.open(endpoint);
    this.shared = registrations.at(-1)?.shared ?? this.shared;
    this.changed();
  }

  private open(endpoint: string): void {
    const { registry, clock, graceMs } = this.handlers;
    const feed: DiscoverStream = new DiscoverStream({
      endpoint,
      clock,
      request: this.request,
      discover: this.handlers.discover ?? discover,
      onList: (devices) => this.take(devices, endpoint),
      onLoss: (devices) => {
        this.orphan(devices, endpoint);
        // The address may pass to a stranger, who must not be sent the properties or be believed.
        if (clock.now() - (feed.unreachableSince ?? Infinity) > graceMs()) registry.forget(this.request.name, endpoint);
        this.changed();
      },
    });
    this.feeds.set(endpoint, feed);
  }

  private take(devices: readonly DiscoveredDevice[], from: string): void {
    const allHaveAnswered = this.feeds.values().every((feed) => feed.devices);
    for (const { id } of devices) this.orphans.delete(id);
    for (const [id, { endpoint }] of this.orphans) {
      if (endpoint === undefined ? allHaveAnswered : endpoint === from) this.orphans.delete(id);
    }
    this.known = true;
    this.news.set(Math.max(0, this.quietUntil - this.handlers.clock.now()));
  }

  private orphan(devices: readonly DiscoveredDevice[], endpoint?: string): void {
    const since = this.handlers.clock.now();
    for (const device of devices) this.orphans.set(device.id, { device, since, endpoint });
  }

  /** Drops the orphans from before `cutoff`, and says whether this subscription is younger than that. */
  private expire(cutoff: number): boolean {
    const isEarly = this.startedAt > cutoff;
    let oldest = isEarly ? this.startedAt : Infinity;
    for (const [id, { since }] of this.orphans) {
      if (since <= cutoff) this.orphans.delete(id);
      else oldest = Math.min(oldest, since);
    }
    this.cancelExpiry?.();
    if (oldest < Infinity) this.cancelExpiry = this.handlers.clock.after(Math.ceil(oldest - cutoff), this.changed);
    return isEarly;
  }
}
