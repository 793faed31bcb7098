import type { DiscoveredDevice, DiscoveryRequest, HandlerDevices } from "../../../model/discovered.ts";
import type { Cancel, Clock } from "../../../runtime/clock.ts";
import { CoalescingTimer } from "../../../runtime/coalescing-timer.ts";
import { count } from "../../../runtime/text.ts";
import { discover } from "./discover.ts";
import { DiscoverStream, type DiscoverStreamOptions } from "./discover-stream.ts";
import { leakDetector } from "./leaks.ts";
import type { Registry } from "./registry.ts";

/** Lists within this time are coalesced, since each change is written to disk, kubelet and the API server. */
const COALESCE_MS = 200;

/** What a subscription needs in order to call the node's external handlers. */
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
  /** Set while the handler is away, or one of its endpoints fails. */
  readonly doubt?: string;
  /** The endpoints that have neither answered nor failed. Akri's handlers say nothing until they find something. */
  readonly silent: readonly string[];
  /** Whether the subscription is younger than the grace period. */
  readonly inFirstGracePeriod: boolean;
}

/** A device that no open stream lists any more. It stays offered until its grace period ends. */
interface RetainedDevice {
  readonly device: DiscoveredDevice;
  readonly since: number;
  /** The endpoint that last listed it. Absent for a device found before this subscription. */
  readonly endpoint?: string;
}

/** Keeps a Discover stream open to every endpoint that registers under one handler name, and merges their lists. */
export class Subscription {
  private readonly streams = new Map<string, DiscoverStream>();
  private readonly retained = new Map<string, RetainedDevice>();
  private readonly leaks: (device: DiscoveredDevice) => boolean;
  private readonly startedAt: number;
  private readonly unsubscribe: () => void;
  private hasList: boolean;
  private shared: boolean;
  private cancelExpiry?: Cancel;
  private readonly changeTimer: CoalescingTimer;
  private coalesceUntil = 0;

  constructor(
    private readonly handlers: ExternalHandlers,
    private readonly request: DiscoveryRequest,
    private readonly changed: () => void,
  ) {
    this.changeTimer = new CoalescingTimer(handlers.clock, () => {
      this.coalesceUntil = handlers.clock.now() + COALESCE_MS;
      this.changed();
    });
    const { name, previous, secrets = [] } = request;
    this.startedAt = handlers.clock.now();
    this.leaks = leakDetector(secrets);
    [this.hasList, this.shared] = [previous !== undefined, previous?.shared ?? false];
    this.retain(previous?.devices ?? []);
    this.unsubscribe = handlers.registry.subscribe(name, (renewed) => this.syncStreams(renewed));
    this.syncStreams();
  }

  status(): HandlerStatus {
    const { registry, clock, graceMs } = this.handlers;
    const inFirstGracePeriod = this.expire(clock.now() - graceMs());
    const registrations = registry.named(this.request.name);
    const streams = registrations.flatMap(({ endpoint }) => this.streams.get(endpoint) ?? []);
    const listed = [
      ...streams.flatMap(({ devices = [] }) => devices),
      ...this.retained.values().map((one) => one.device),
    ];
    // If two devices have one ID, the first wins.
    const merged = [...new Map(listed.toReversed().map((device) => [device.id, device])).values()];
    const devices = merged.filter((device) => !this.leaks(device));

    const handler = `the handler ${JSON.stringify(this.request.name.slice(0, 80))}`;
    const warnings = [...this.streams].flatMap(([at, { error }]) => (error ? `${handler} at ${at}: ${error}` : []));
    if (registrations.length === 0) warnings.push(`${handler} is not registered`);
    const [doubt] = warnings;
    if (registrations.some(({ shared }) => shared !== this.shared)) {
      warnings.push(`the endpoints of ${handler} disagree on whether devices are shared; the newest is followed`);
    }
    if (devices.length < merged.length) {
      warnings.push(`${handler} repeats a secret in ${count(merged.length - devices.length, "device")}, now withheld`);
    }
    return {
      found: this.hasList || !inFirstGracePeriod ? { devices, shared: this.shared } : undefined,
      warnings,
      doubt,
      silent: [...this.streams].flatMap(([endpoint, { devices, error }]) => (devices || error ? [] : endpoint)),
      inFirstGracePeriod,
    };
  }

  close(): void {
    this.unsubscribe();
    this.cancelExpiry?.();
    this.changeTimer.close();
    for (const stream of this.streams.values()) stream.close();
  }

  private syncStreams(renewed?: string): void {
    const registrations = this.handlers.registry.named(this.request.name);
    for (const [endpoint, stream] of this.streams) {
      if (endpoint === renewed) stream.renew();
      if (registrations.some((one) => one.endpoint === endpoint)) continue;
      stream.close();
      this.streams.delete(endpoint);
      this.retain(stream.devices ?? [], endpoint);
    }
    for (const { endpoint } of registrations) if (!this.streams.has(endpoint)) this.open(endpoint);
    this.shared = registrations.at(-1)?.shared ?? this.shared;
    this.changed();
  }

  private open(endpoint: string): void {
    const { registry, clock, graceMs } = this.handlers;
    const stream: DiscoverStream = new DiscoverStream({
      endpoint,
      clock,
      request: this.request,
      discover: this.handlers.discover ?? discover,
      onList: (devices) => this.acceptList(devices, endpoint),
      onLoss: (devices) => {
        this.retain(devices, endpoint);
        // Forget an endpoint that stays unreachable. Another process may get its address, and with it the properties.
        if (clock.now() - (stream.unreachableSince ?? Infinity) > graceMs())
          registry.forget(this.request.name, endpoint);
        this.changed();
      },
    });
    this.streams.set(endpoint, stream);
  }

  private acceptList(devices: readonly DiscoveredDevice[], from: string): void {
    const allHaveAnswered = this.streams.values().every((stream) => stream.devices);
    for (const { id } of devices) this.retained.delete(id);
    for (const [id, { endpoint }] of this.retained) {
      if (endpoint === undefined ? allHaveAnswered : endpoint === from) this.retained.delete(id);
    }
    this.hasList = true;
    this.changeTimer.set(Math.max(0, this.coalesceUntil - this.handlers.clock.now()));
  }

  private retain(devices: readonly DiscoveredDevice[], endpoint?: string): void {
    const since = this.handlers.clock.now();
    for (const device of devices) this.retained.set(device.id, { device, since, endpoint });
  }

  /** Drops the devices retained since before `cutoff`, and returns whether this subscription began after it. */
  private expire(cutoff: number): boolean {
    const inFirstGracePeriod = this.startedAt > cutoff;
    let oldest = inFirstGracePeriod ? this.startedAt : Infinity;
    for (const [id, { since }] of this.retained) {
      if (since <= cutoff) this.retained.delete(id);
      else oldest = Math.min(oldest, since);
    }
    this.cancelExpiry?.();
    if (oldest < Infinity) this.cancelExpiry = this.handlers.clock.after(Math.ceil(oldest - cutoff), this.changed);
    return inFirstGracePeriod;
  }
}
