import type { Clock } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { Semaphore } from "../../../runtime/semaphore.ts";
import type { Credentials } from "./credentials.ts";
import { type Addresses, readAddresses, readTime } from "./device-messages.ts";
import { call, Refusal, Unavailable } from "./device-service.ts";
import type { Endpoint } from "./endpoint.ts";
import type { Answer } from "./probe.ts";

const MAX_CALLS_AT_ONCE = 64;
/** Cameras lock an account after a few failed logins, so a refusal is cached like any other reply. */
const CACHE_MS = 10 * 60_000;
const UNANSWERED_CACHE_MS = 2 * 60_000;

interface ReachedEndpoint extends Endpoint {
  readonly xaddr: string;
  /** The camera's clock minus this node's monotonic clock. */
  readonly clockOffsetMs: number;
}

interface AddressResult {
  readonly addresses?: Addresses;
  readonly error?: string;
}

export interface CameraInfo extends AddressResult {
  /** The XAddrs at which a device service answers. */
  readonly reached: readonly Pick<ReachedEndpoint, "xaddr" | "isSender">[];
}

/** Calls the device service of each camera that answered a probe, to check that it works and to read its addresses. */
export class CameraClient {
  private readonly calls = new Semaphore(MAX_CALLS_AT_ONCE);
  private readonly cache = new Map<string, AddressResult & { readonly until: number }>();

  constructor(
    private readonly clock: Clock,
    private readonly credentials: Credentials,
    private readonly endpointOf: (xaddr: string, sender: string) => Promise<Endpoint>,
  ) {}

  pruneCache(): void {
    for (const [key, { until }] of this.cache) if (this.clock.now() >= until) this.cache.delete(key);
  }

  async query(answer: Answer, signal: AbortSignal): Promise<CameraInfo> {
    const attempts = await Promise.allSettled(
      answer.xaddrs.map((xaddr) => this.calls.run(() => this.reach(xaddr, answer.sender, signal), signal)),
    );
    signal.throwIfAborted();
    const reached = attempts.flatMap((attempt) => (attempt.status === "fulfilled" ? attempt.value : []));
    const endpoint = reached.find(({ isSender }) => isSender) ?? reached[0];
    if (endpoint) return { reached, ...(await this.queryAddresses(answer, endpoint, signal)) };
    const reasons = attempts.flatMap((attempt) => (attempt.status === "rejected" ? messageOf(attempt.reason) : []));
    return {
      reached,
      error: `cannot be reached: ${[...new Set(reasons)].slice(0, 3).join("; ") || "it has no XAddr"}`,
    };
  }

  private async reach(xaddr: string, sender: string, signal: AbortSignal): Promise<ReachedEndpoint> {
    const endpoint = await this.endpointOf(xaddr, sender);
    const time = readTime(await call(endpoint, "GetSystemDateAndTime", { clock: this.clock, signal }));
    return { ...endpoint, xaddr, clockOffsetMs: (time ?? Date.now()) - this.clock.now() };
  }

  private async queryAddresses(
    { uuid, sender }: Answer,
    endpoint: ReachedEndpoint,
    signal: AbortSignal,
  ): Promise<AddressResult> {
    const { clock } = this;
    const key = `${uuid} ${sender} ${endpoint.address}`;
    const cached = this.cache.get(key);
    if (cached) return cached;

    const credential = this.credentials.of(uuid);
    const ask = async (): Promise<Addresses> => {
      const created = new Date(clock.now() + endpoint.clockOffsetMs);
      const login = credential && endpoint.isSender ? { ...credential, created } : undefined;
      return readAddresses(await call(endpoint, "GetNetworkInterfaces", { clock, signal, login }));
    };
    try {
      const addresses = await this.calls.run(ask, signal);
      this.cache.set(key, { addresses, until: clock.now() + CACHE_MS });
      return { addresses };
    } catch (cause) {
      if (!(cause instanceof Refusal)) {
        const error = `does not tell its addresses: ${messageOf(cause)}`;
        // Some cameras delay a refusal, and count the login as failed all the same.
        const mayHaveCounted = credential && endpoint.isSender && !(cause instanceof Unavailable);
        if (mayHaveCounted) this.cache.set(key, { error, until: clock.now() + UNANSWERED_CACHE_MS });
        return { error };
      }
      let asked = endpoint.isSender ? "with its credentials" : `without credentials, at ${endpoint.address}`;
      if (!credential) asked = "without credentials, since there are none for it";
      const error = `refuses to tell its addresses when asked ${asked}: ${cause.message}`;
      this.cache.set(key, { error, until: clock.now() + CACHE_MS });
      return { error };
    }
  }
}
