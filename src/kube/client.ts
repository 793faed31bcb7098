import type { V1ListMeta, V1Preconditions } from "@kubernetes/client-node";
import type { Clock } from "../runtime/clock.ts";
import { Semaphore } from "../runtime/semaphore.ts";
import type { Credentials } from "./credentials.ts";
import { ApiError, isNotFound, type Status } from "./errors.ts";
import { type Draft, type Kind, type KubeObject, keyOf, type Ref, type Wire } from "./objects.ts";
import { POD } from "./pod.ts";
import { type Rate, RateLimiter } from "./rate-limiter.ts";
import { type Call, type Fetch, type Request, Transport } from "./transport.ts";

/** Each request in flight takes a connection of its own. */
export const MAX_IN_FLIGHT = 8;
/** Kubelet's own default rate. */
const NODE_RATE: Rate = { perSecond: 50, burst: 100 };
const PAGE_SIZE = 250;
/** How long past its own time limit the server may take to end a watch. */
const WATCH_GRACE_MS = 10_000;

export interface Selection {
  /** Absent for all namespaces. */
  readonly namespace?: string;
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
}

export interface Page<T> {
  readonly items: readonly T[];
  /** The same on every page of one list. A watch starts from here. */
  readonly resourceVersion: string;
}

export interface WatchEvent<T> {
  /** A bookmark's object has only a `resourceVersion`. */
  readonly type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  readonly object: T;
}

export interface WatchOptions<T> extends Selection {
  readonly resourceVersion: string;
  /** When the server is to end the watch. If it does not, the connection counts as dead. */
  readonly seconds: number;
  readonly signal: AbortSignal;
  readonly onOpen: () => void;
  readonly onEvent: (event: WatchEvent<T>) => void;
}

interface ClientOptions {
  readonly rate?: Rate;
  readonly send?: Fetch;
}

/** A client with its own rate limit. It retries only when the server asks it to; other retries are the caller's job. */
export class KubeClient {
  private readonly transport: Transport;
  private readonly inFlight = new Semaphore(MAX_IN_FLIGHT);

  constructor(credentials: Credentials, clock: Clock, { rate = NODE_RATE, send = fetch }: ClientOptions = {}) {
    this.transport = new Transport(credentials, clock, new RateLimiter(clock, rate), send);
  }

  async get<T extends KubeObject>(kind: Kind<T>, ref: Ref, call?: Call): Promise<T | undefined> {
    return this.send<T>({ ...call, ...about("get", kind, ref), method: "GET" }).catch(unlessNotFound);
  }

  /** One consistent list, a page at a time. */
  async *list<T extends KubeObject>(
    kind: Kind<T>,
    { namespace, labelSelector, fieldSelector, limit = PAGE_SIZE }: Selection & { readonly limit?: number } = {},
    call?: Call,
  ): AsyncGenerator<Page<T>> {
    let next: string | undefined;
    do {
      const { items, metadata } = await this.send<{
        items: T[];
        metadata: Wire<V1ListMeta>;
      }>({
        ...call,
        action: `list ${kind.plural}`,
        method: "GET",
        path: pathOf(kind, namespace),
        query: { labelSelector, fieldSelector, limit, continue: next },
      });
      yield { items, resourceVersion: metadata.resourceVersion ?? "" };
      next = metadata.continue;
    } while (next);
  }

  /** A dry run goes through admission and validation, and stores nothing. */
  create<T extends KubeObject>(
    kind: Kind<T>,
    object: Draft<T>,
    call?: Call & { readonly dryRun?: boolean },
  ): Promise<T> {
    const { action } = about("create", kind, object.metadata);
    const path = pathOf(kind, object.metadata.namespace);
    const query = { dryRun: call?.dryRun ? "All" : undefined };
    return this.send({ ...call, action, path, query, method: "POST", body: typed(kind, object) });
  }

  /** Replaces the whole object, provided that it still has the `resourceVersion` given. */
  update<T extends KubeObject>(kind: Kind<T>, object: T, call?: Call): Promise<T> {
    return this.send({ ...call, ...about("update", kind, object.metadata), method: "PUT", body: typed(kind, object) });
  }

  /** RFC 7386: null removes a field, and a list is replaced whole. `metadata.resourceVersion` is a precondition. */
  mergePatch<T extends KubeObject>(kind: Kind<T>, ref: Ref, patch: object, call?: Call): Promise<T> {
    const contentType = "application/merge-patch+json";
    return this.send({ ...call, ...about("patch", kind, ref), method: "PATCH", contentType, body: patch });
  }

  /**
   * Server-side apply, never forced: a field that another manager owns with another value is a conflict.
   * It creates a missing object, unless `metadata.uid` is given.
   */
  apply<T extends KubeObject>(kind: Kind<T>, object: Draft<T>, fieldManager: string, call?: Call): Promise<T> {
    return this.send({
      ...call,
      ...about("apply", kind, object.metadata),
      method: "PATCH",
      query: { fieldManager },
      contentType: "application/apply-patch+yaml",
      body: typed(kind, object),
    });
  }

  /** Forced server-side apply of the status. For a Node that may set labels and annotations too. It creates nothing. */
  applyStatus<T extends KubeObject>(kind: Kind<T>, object: Draft<T>, fieldManager: string, call?: Call): Promise<T> {
    const { action, path } = about("update", kind, object.metadata);
    return this.send({
      ...call,
      action,
      path: `${path}/status`,
      method: "PATCH",
      query: { fieldManager, force: true },
      contentType: "application/apply-patch+yaml",
      body: typed(kind, object),
    });
  }

  /** Deletes a pod within its disruption budget. While that forbids it, this throws a 429. */
  async evict({ namespace, name, uid }: Ref & { readonly uid: string }, call?: Call): Promise<void> {
    const { action, path } = about("evict", POD, { namespace, name });
    const body = {
      apiVersion: "policy/v1",
      kind: "Eviction",
      metadata: { namespace, name },
      deleteOptions: { preconditions: { uid } },
    };
    const request: Request = {
      ...call,
      action,
      path: `${path}/eviction`,
      method: "POST",
      body,
      ignoresRetryAfter: true,
    };
    await this.send(request).catch(unlessNotFound);
  }

  /** A failed precondition is a 409, and an object that is already gone is no error. Dependents go in the background. */
  async delete(kind: Kind, ref: Ref, { uid, resourceVersion }: V1Preconditions, call?: Call): Promise<void> {
    const body = { preconditions: { uid, resourceVersion }, propagationPolicy: "Background" };
    await this.send({ ...call, ...about("delete", kind, ref), method: "DELETE", body }).catch(unlessNotFound);
  }

  /** Returns when the server ends the watch. Throws a 410 if `resourceVersion` is too old to start from. */
  watch<T extends KubeObject>(kind: Kind<T>, options: WatchOptions<T>): Promise<void> {
    const { namespace, labelSelector, fieldSelector, resourceVersion, seconds, signal } = options;
    const selectors = { labelSelector, fieldSelector };
    const request: Request = {
      action: `watch ${kind.plural}`,
      method: "GET",
      path: pathOf(kind, namespace),
      query: { ...selectors, watch: true, allowWatchBookmarks: true, resourceVersion, timeoutSeconds: seconds },
      timeoutMs: seconds * 1000 + WATCH_GRACE_MS,
      unthrottled: true,
      signal,
    };
    return this.transport.exchange(request, async (response) => {
      options.onOpen();
      for await (const event of eventsOf<WatchEvent<T> | { type: "ERROR"; object: Status }>(response)) {
        if (event.type === "ERROR") {
          const { message = "the watch failed", code = 500, reason = "" } = event.object;
          throw new ApiError(message, code, reason);
        }
        options.onEvent(event);
      }
    });
  }

  private send<T>(request: Request): Promise<T> {
    const exchange = (): Promise<T> => this.transport.exchange(request, (response) => response.json() as Promise<T>);
    return request.unthrottled ? exchange() : this.inFlight.run(exchange, request.signal);
  }
}

function pathOf({ apiVersion, plural }: Kind, namespace: string | undefined): string {
  const scope = namespace ? `/namespaces/${encodeURIComponent(namespace)}` : "";
  return `/${apiVersion.includes("/") ? "apis" : "api"}/${apiVersion}${scope}/${plural}`;
}

function about(verb: string, kind: Kind, ref: Ref): Pick<Request, "action" | "path"> {
  // As a path, these would name the whole collection or its namespace.
  if (/^\.{0,2}$/.test(ref.name)) throw new Error(`cannot ${verb} a ${kind.kind} named "${ref.name}"`);
  const path = `${pathOf(kind, ref.namespace)}/${encodeURIComponent(ref.name)}`;
  return { action: `${verb} ${kind.kind} ${keyOf(ref)}`, path };
}

function typed({ apiVersion, kind }: Kind, object: object): object {
  return { apiVersion, kind, ...object };
}

function unlessNotFound(error: unknown): undefined {
  if (!isNotFound(error)) throw error;
}

/** Drops a last event that was cut short. The next watch starts before that event. */
async function* eventsOf<T>({ body }: Response): AsyncGenerator<T> {
  let unread: Uint8Array = new Uint8Array();
  for await (const chunk of body ?? []) {
    unread = Buffer.concat([unread, chunk]);
    const { values, read, error } = Bun.JSONL.parseChunk(unread);
    yield* values as T[];
    if (error) throw error;
    unread = unread.subarray(read);
  }
}
