import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import { Latest } from "../runtime/latest.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { KubeClient, Selection, WatchEvent } from "./client.ts";
import { ApiError } from "./errors.ts";
import { type Kind, type KubeObject, keyOf, type Ref } from "./objects.ts";

/** Watches are short, because a dead connection is noticed only when the server fails to end its watch on time. */
const WATCH_SECONDS = 60;
/** A server or proxy that ends every watch at once must not be asked in a tight loop. */
const MIN_ROUND_MS = 1000;

interface BaseOptions<T extends KubeObject, Kept extends KubeObject> extends Selection {
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly kind: Kind<T>;
  /** What to keep of each object; `withoutManagedFields` keeps all that most readers need. */
  readonly keep: (object: T) => Kept;
  /** Called after the cache has changed. After a relist, `previous` may be another object of the same name. */
  readonly onChange: (key: string, current: Kept | undefined, previous: Kept | undefined) => void;
  /** Called after each complete list, and its changes. */
  readonly onListed?: () => void;
  /** Called when a watch opens after a failure. The server is back, so failed writes can be retried now. */
  readonly onReconnected?: () => void;
}

/** A failure to list or watch goes to `problems`, or to `onError`, which gets undefined once the failure has ended. */
export type InformerOptions<T extends KubeObject, Kept extends KubeObject> = BaseOptions<T, Kept> &
  ({ readonly problems: Problems } | { readonly onError: (message: string | undefined) => void });

/** Caches the objects of one kind by list and watch. While the server is unreachable, the cache stays as it was. */
export class Informer<T extends KubeObject, Kept extends KubeObject = T> {
  /** False until the first complete list. Until then, an object that is not in the cache may still exist. */
  readonly synced = new Latest(false);
  private objects = new Map<string, Kept>();
  /** Where the next watch starts; absent when a list is needed. */
  private resourceVersion?: string;
  private failing = false;
  private readonly stopping = new AbortController();
  private readonly queue: WorkQueue<void>;

  constructor(private readonly options: InformerOptions<T, Kept>) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 250, capMs: 10_000 },
      handle: () => this.listAndWatch(),
      onError: (_, error) => {
        this.failing = true;
        if (!this.stopping.signal.aborted) this.report(messageOf(error));
      },
    });
    this.queue.add();
  }

  get(ref: Ref | string): Kept | undefined {
    return this.objects.get(typeof ref === "string" ? ref : keyOf(ref));
  }

  values(): MapIterator<Kept> {
    return this.objects.values();
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.queue.stop();
    this.report(undefined);
  }

  private async listAndWatch(): Promise<Outcome> {
    const { client, clock, kind, namespace, labelSelector, fieldSelector } = this.options;
    const selection = { namespace, labelSelector, fieldSelector };
    const startedAt = clock.now();
    this.resourceVersion ??= await this.list(selection);
    try {
      await client.watch(kind, {
        ...selection,
        resourceVersion: this.resourceVersion,
        // Jittered, so that a cluster's nodes do not all reconnect together.
        seconds: Math.round(WATCH_SECONDS * (1 + Math.random() / 2)),
        signal: this.stopping.signal,
        onOpen: () => this.opened(),
        onEvent: (event) => this.handleEvent(event),
      });
    } catch (error) {
      if (!needsList(error)) throw error;
      this.resourceVersion = undefined;
    }
    const earlyMs = startedAt + MIN_ROUND_MS - clock.now();
    if (earlyMs > 0) return { againInMs: earlyMs };
    this.queue.add();
    return undefined;
  }

  /** Replaces the cache only after the last page, so a list that fails halfway removes nothing. */
  private async list(selection: Selection): Promise<string> {
    const { client, kind, keep, onChange, onListed } = this.options;
    const [before, after] = [this.objects, new Map<string, Kept>()];
    let resourceVersion = "";
    for await (const page of client.list(kind, selection, { signal: this.stopping.signal })) {
      resourceVersion = page.resourceVersion;
      for (const item of page.items) {
        const key = keyOf(item.metadata);
        const known = before.get(key);
        after.set(key, known?.metadata.resourceVersion === item.metadata.resourceVersion ? known : keep(item));
      }
    }
    this.objects = after;
    this.synced.set(true);
    for (const [key, previous] of before) if (!after.has(key)) onChange(key, undefined, previous);
    for (const [key, current] of after) if (current !== before.get(key)) onChange(key, current, before.get(key));
    onListed?.();
    return resourceVersion;
  }

  private opened(): void {
    if (!this.failing) return;
    this.failing = false;
    this.report(undefined);
    this.options.onReconnected?.();
  }

  private handleEvent({ type, object }: WatchEvent<T>): void {
    this.resourceVersion = object.metadata.resourceVersion;
    if (type === "BOOKMARK") return;
    const key = keyOf(object.metadata);
    const previous = this.objects.get(key);
    const current = type === "DELETED" ? undefined : this.options.keep(object);
    if (current) this.objects.set(key, current);
    else this.objects.delete(key);
    this.options.onChange(key, current, previous);
  }

  private report(error: string | undefined): void {
    const { options } = this;
    const topic = `watch ${keyOf({ namespace: options.namespace, name: options.kind.plural })}` as const;
    if ("onError" in options) options.onError(error);
    else options.problems.set(topic, undefined, error === undefined ? [] : [error]);
  }
}

/** True if the resourceVersion has been compacted or, after etcd was restored from a backup, is in the future. */
function needsList(error: unknown): boolean {
  return error instanceof ApiError && (error.status === 410 || /too large resource version/i.test(error.message));
}
