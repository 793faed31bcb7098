import type { Clock } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { Semaphore } from "../../../runtime/semaphore.ts";
import type { Credentials } from "./credentials.ts";
import { type Addresses, readAddresses, readTime } from "./device-messages.ts";
import { call, Refusal, Unavailable } from "./device-service.ts";
import type { Endpoint } from "./endpoint.ts";
import type { Answer } from "./probe.ts";

const MAX_CALLS_AT_ONCE = 64;
/** Cameras lock an account after a few failed logins, so a refusal is remembered like any other reply. */
const REMEMBER_MS = 10 * 60_000;
const UNANSWERED_MS = 2 * 60_000;

interface Contact extends Endpoint {
  readonly xaddr: string;
  /** The camera's clock, less this node's monotonic one. */
  readonly clockOffsetMs: number;
}

interface Inquiry {
  readonly addresses?: Addresses;
  readonly fault?: string;
}

export interface Interview extends Inquiry {
  /** The XAddrs at which a device service answers. */
  readonly reached: readonly Pick<Contact, "xaddr" | "isSender">[];
}

/** Asks the cameras that answered a probe whether they are really there, and for their addresses. */
export class Interviewer {
  private readonly calls = new Semaphore(MAX_CALLS_AT_ONCE);
  private readonly remembered = new Map<string, Inquiry & { readonly until: number }>();

  constructor(
    private readonly clock: Clock,
    private readonly credentials: Credentials,
    private readonly endpointOf: (xaddr: string, sender: string) => Promise<Endpoint>,
  ) {}

  forgetOld(): void {
    for (const [key, { until }] of this.remembered) if (this.clock.now() >= until) this.remembered.delete(key);
  }

  async interview(answer: Answer, signal: AbortSignal): Promise<Interview> {
    const attempts = await Promise.allSettled(
      answer.xaddrs.map((xaddr) => this.calls.run(() => this.contact(xaddr, answer.sender, signal), signal)),
    );
    signal.throwIfAborted();
    const reached = attempts.flatMap((attempt) => (attempt.status === "fulfilled" ? attempt.value : []));
    const contact = reached.find(({ isSender }) => isSender) ?? reached[0];
    if (contact) return { reached, ...(await this.inquire(answer, contact, signal)) };
    const reasons = attempts.flatMap((attempt) => (attempt.status === "rejected" ? messageOf(attempt.reason) : []));
    return {
      reached,
      fault: `cannot be reached: ${[...new Set(reasons)].slice(0, 3).join("; ") || "it has no XAddr"}`,
    };
  }

  private async contact(xaddr: string, sender: string, signal: AbortSignal): Promise<Contact> {
    const endpoint = await this.endpointOf(xaddr, sender);
    const time = readTime(await call(endpoint, "GetSystemDateAndTime", { clock: this.clock, signal }));
    return { ...endpoint, xaddr, clockOffsetMs: (time ?? Date.now()) - this.clock.now() };
  }

  private async inquire({ uuid, sender }: Answer, contact: Contact, signal: AbortSignal): Promise<Inquiry> {
    const { clock } = this;
    const key = `${uuid} ${sender} ${contact.address}`;
    const remembered = this.remembered.get(key);
    if (remembered) return remembered;

    const credential = this.credentials.of(uuid);
    const ask = async (): Promise<Addresses> => {
      const created = new Date(clock.now() + contact.clockOffsetMs);
      const login = credential && contact.isSender ? { ...credential, created } : undefined;
      return readAddresses(await call(contact, "GetNetworkInterfaces", { clock, signal, login }));
    };
    try {
      const addresses = await this.calls.run(ask, signal);
      this.remembered.set(key, { addresses, until: clock.now() + REMEMBER_MS });
      return { addresses };
    } catch (error) {
      if (!(error instanceof Refusal)) {
        const fault = `does not tell its addresses: ${messageOf(error)}`;
        // Some cameras delay a refusal, and count the login as failed all the same.
        const mayHaveCounted = credential && contact.isSender && !(error instanceof Unavailable);
        if (mayHaveCounted) this.remembered.set(key, { fault, until: clock.now() + UNANSWERED_MS });
        return { fault };
      }
      let asked = contact.isSender ? "with its credentials" : `without credentials, at ${contact.address}`;
      if (!credential) asked = "without credentials, since there are none for it";
      const fault = `refuses to tell its addresses when asked ${asked}: ${error.message}`;
      this.remembered.set(key, { fault, until: clock.now() + REMEMBER_MS });
      return { fault };
    }
  }
}
