import { ApiError } from "../kube/errors.ts";
import { keyOf } from "../kube/objects.ts";

function merged(target, patch) {
  if (typeof patch !== "object" || patch === null || Array.isArray(patch)) return patch;
  const result = { ...target };
  for (const [field, value] of Object.entries(patch)) {
    if (value === null) delete result[field];
    else if (value !== undefined) result[field] = merged(result[field], value);
  }
  return result;
}

/**
 * Objects in memory behind KubeClient's methods, on a fake clock. It has no finalizers, selectors or
 * garbage collector.
 */
export class FakeApi {
  /** Every change, in order; an object's resourceVersion is its place here. */
  history = [];
  private objects = new Map();
  private watchers = new Set();

  constructor(private clock) {}

  all(kind) {
    return [...this.objects].filter(([key]) => key.startsWith(`${kind.kind} `)).map(([, object]) => object);
  }

  get(kind, ref) {
    return this.objects.get(`${kind.kind} ${keyOf(ref)}`);
  }

  create(kind, object, { dryRun = false } = {}) {
    if (this.get(kind, object.metadata)) throw new ApiError("it exists", 409, "AlreadyExists");
    const metadata = { uid: `uid-${this.history.length}`, generation: 1 };
    return dryRun ? object : this.store(kind, "ADDED", merged(object, { metadata }));
  }

  update(kind, object) {
    this.checked(kind, object.metadata, object.metadata);
    return this.store(kind, "MODIFIED", object);
  }

  mergePatch(kind, ref, patch) {
    const object = this.checked(kind, ref, patch.metadata);
    const generation = object.metadata.generation + (patch.spec ? 1 : 0);
    return this.store(kind, "MODIFIED", merged(merged(object, patch), { metadata: { generation } }));
  }

  delete(kind, ref, preconditions) {
    if (this.get(kind, ref)) this.store(kind, "DELETED", this.checked(kind, ref, preconditions));
  }

  /** `fate` returns, for each call, its one-way delay and whether the request or the reply is lost. */
  client(fate = () => ({})) {
    const send = async (act, signal) => {
      const { delayMs = 1, lose } = fate();
      signal?.throwIfAborted();
      await this.clock.sleep(delayMs);
      if (lose === "request") throw new Error("no answer");
      const result = act();
      await this.clock.sleep(delayMs);
      if (lose === "reply") throw new Error("no answer");
      return result;
    };
    const client = {
      list: async function* (kind, _, call) {
        yield await send(() => ({ items: this.all(kind), resourceVersion: String(this.history.length) }), call.signal);
      }.bind(this),
      watch: (kind, options) => this.watch(kind, options, send),
    };
    for (const verb of ["get", "create", "update", "mergePatch", "delete"]) {
      client[verb] = (...args) => send(() => this[verb](...args), args.at(-1).signal);
    }
    return client;
  }

  private async watch(kind, { resourceVersion, signal, onOpen, onEvent }, send) {
    await send(onOpen, signal);
    for (let place = Number(resourceVersion); ; place++) {
      while (place === this.history.length) {
        signal.throwIfAborted();
        const { promise, resolve } = Promise.withResolvers();
        this.watchers.add(resolve);
        signal.addEventListener("abort", resolve);
        await promise;
        signal.removeEventListener("abort", resolve);
      }
      const event = this.history[place];
      if (event.kind === kind) onEvent(await send(() => event, signal));
    }
  }

  private checked(kind, ref, { uid, resourceVersion } = {}) {
    const object = this.get(kind, ref);
    if (!object) throw new ApiError("it is not there", 404, "NotFound");
    const { metadata } = object;
    if (
      (uid ?? metadata.uid) === metadata.uid &&
      (resourceVersion ?? metadata.resourceVersion) === metadata.resourceVersion
    ) {
      return object;
    }
    throw new ApiError("it has changed", 409, "Conflict");
  }

  private store(kind, type, draft) {
    const object = merged(draft, { metadata: { resourceVersion: String(this.history.length + 1) } });
    const key = `${kind.kind} ${keyOf(object.metadata)}`;
    if (type === "DELETED") this.objects.delete(key);
    else this.objects.set(key, object);
    this.history.push({ kind, type, object });
    for (const wake of this.watchers) wake();
    this.watchers.clear();
    return object;
  }
}
