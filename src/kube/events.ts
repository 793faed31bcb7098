import type { CoreV1Event, V1EventSource } from "@kubernetes/client-node";
import { shortHash } from "../model/names.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Log } from "../runtime/log.ts";
import { printable } from "../runtime/text.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { KubeClient } from "./client.ts";
import { isConflict, wasRefused } from "./errors.ts";
import type { Draft, Kind, Ref, Stored } from "./objects.ts";

/** A repeated warning is sent again after this long, since the server deletes an Event after an hour. */
const RESEND_MS = 30 * 60_000;
const MAX_MESSAGE_LENGTH = 1024;
const MAX_NAME_PREFIX_LENGTH = 200;

type Event = Stored<CoreV1Event>;

const EVENT: Kind<Event> = { apiVersion: "v1", kind: "Event", plural: "events" };

export interface EventRecorderOptions {
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly log: Log;
  readonly source: V1EventSource;
}

/** What an Event is about. */
export interface Subject {
  readonly metadata: Ref & { readonly uid?: string };
}

export interface Occurrence {
  readonly type: "Normal" | "Warning";
  /** One word in CamelCase. */
  readonly reason: string;
  readonly message: string;
}

/** Records Events. An Event is named by a hash of its content, so repeats make one, even across restarts. */
export class EventRecorder {
  private readonly recent = new Map<string, { readonly event: Draft<Event>; readonly at: number }>();
  private readonly stopping = new AbortController();
  private readonly queue: WorkQueue<string>;

  constructor(private readonly options: EventRecorderOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 1000, capMs: 60_000 },
      handle: (id) => this.deliver(id),
      onError: (_, error) => options.log("debug", messageOf(error)),
    });
  }

  /** For a state that lasts: a repeat is dropped. Returns at once; the Event is delivered when the server can be reached. */
  warn(kind: Kind, subject: Subject, reason: string, message: string): void {
    this.add(kind, subject, { type: "Warning", reason, message }, false);
  }

  /** Like `warn`, for something that has just happened: a repeat raises the Event's count. */
  record(kind: Kind, subject: Subject, occurrence: Occurrence): void {
    this.add(kind, subject, occurrence, true);
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.queue.stop();
  }

  private add(
    { apiVersion, kind }: Kind,
    { metadata }: Subject,
    { type, reason, message }: Occurrence,
    counts: boolean,
  ): void {
    const { clock, source } = this.options;
    const { namespace, name, uid } = metadata;
    for (const [id, { at }] of this.recent) {
      if (clock.now() - at < RESEND_MS) break;
      this.recent.delete(id);
    }
    const id = shortHash(JSON.stringify([uid ?? name, source, reason, message]));
    const earlier = this.recent.get(id)?.event;
    if (earlier && !counts) return;
    this.recent.delete(id);

    const prefix = name.slice(0, MAX_NAME_PREFIX_LENGTH).replace(/[.-]+$/, "");
    const now = new Date().toISOString();
    const event: Draft<Event> = {
      metadata: { namespace: namespace ?? "default", name: `${prefix}.${id}` },
      type,
      reason,
      message: printable(message).slice(0, MAX_MESSAGE_LENGTH),
      involvedObject: { apiVersion, kind, namespace, name, uid },
      source,
      firstTimestamp: now,
      lastTimestamp: now,
      count: (earlier?.count ?? 0) + 1,
    };
    this.recent.set(id, { event, at: clock.now() });
    this.queue.add(id);
  }

  private async deliver(id: string): Promise<Outcome> {
    const { client, log } = this.options;
    const event = this.recent.get(id)?.event;
    if (!event) return;
    const call = { signal: this.stopping.signal };
    try {
      await client.create(EVENT, event, call).catch((error: unknown) => {
        if (!isConflict(error)) throw error;
        return client.mergePatch(
          EVENT,
          event.metadata,
          { lastTimestamp: event.lastTimestamp, count: event.count },
          call,
        );
      });
    } catch (error) {
      if (!wasRefused(error) || error.status === 429) throw error;
      log("warn", error.message);
    }
  }
}
