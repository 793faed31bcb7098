import { INSTANCE } from "../akri/objects.ts";
import { ApiError } from "../kube/errors.ts";
import { FakeApi } from "./fake-api.ts";

/** An API server that answers at once, with server-side apply as Akri's CRDs have it. The cluster tests use a real one. */
export class FakeAkriApi extends FakeApi {
  /** Runs around each write of an agent's, to delay it or lose its answer. */
  network = (write) => write();
  /** The field managers of each entry in `deviceUsage`, `nodes` and `finalizers`. */
  #managers = new Map();

  constructor() {
    super({ sleep: async () => {} });
  }

  usage(name) {
    return this.get(INSTANCE, { namespace: "default", name })?.spec.deviceUsage;
  }

  /** Unforced: changing an entry of `deviceUsage` that another manager owns is a conflict. */
  apply(kind, { metadata, spec = {} }, manager) {
    if (metadata.uid && this.get(kind, metadata)?.metadata.uid !== metadata.uid) {
      throw new ApiError("the UID differs", 409, "Conflict");
    }
    const before = this.get(kind, metadata) ?? this.create(kind, { metadata, spec: { ...spec, nodes: [] } });
    const merge = (field, current = {}, applied = {}) => {
      const managersOf = (key) =>
        key in current ? (this.#managers.get(`${before.metadata.uid} ${field} ${key}`) ?? ["unknown"]) : [];
      const others = (key) => managersOf(key).filter((other) => other !== manager);
      if (Object.keys(applied).some((key) => others(key).length > 0 && applied[key] !== current[key])) {
        throw new ApiError("another manager owns it", 409, "Conflict");
      }
      return Object.entries({ ...current, ...applied }).filter(([key]) => {
        const managers = key in applied ? [...others(key), manager] : others(key);
        this.#managers.set(`${before.metadata.uid} ${field} ${key}`, managers);
        return managers.length > 0;
      });
    };
    const mergeSet = (field, ...lists) =>
      merge(field, ...lists.map((list = []) => Object.fromEntries(list.map((key) => [key, ""])))).map(([key]) => key);

    const entries = kind === INSTANCE && {
      deviceUsage: Object.fromEntries(merge("deviceUsage", before.spec.deviceUsage, spec.deviceUsage)),
      nodes: mergeSet("nodes", before.spec.nodes, spec.nodes),
    };
    const finalizers = mergeSet("finalizers", before.metadata.finalizers, metadata.finalizers);
    const after = {
      metadata: { ...before.metadata, ...metadata, uid: before.metadata.uid, finalizers },
      spec: { ...before.spec, ...spec, ...entries },
    };
    return Bun.deepEquals(after, before) ? before : this.update(kind, after);
  }

  client() {
    return {
      ...super.client(),
      apply: async (...request) => this.network(() => this.apply(...request)),
      mergePatch: async (...request) => this.network(() => this.mergePatch(...request)),
    };
  }
}
