const PATH = /^\/(?:api|apis\/[^/]+)\/[^/]+(?:\/namespaces\/([^/]+))?\/([^/]+)(?:\/([^/]+))?$/;

function merged(target, patch) {
  if (typeof patch !== "object" || patch === null || Array.isArray(patch)) return patch;
  const result = { ...target };
  for (const [field, value] of Object.entries(patch)) {
    if (value === null) delete result[field];
    else result[field] = merged(result[field], value);
  }
  return result;
}

const pluralOf = ({ kind }) => `${kind.toLowerCase()}s`;
const keyOf = (plural, { namespace = "", name }) => `${plural}/${namespace}/${name}`;
const failure = (code, reason) => Response.json({ kind: "Status", code, reason, message: reason }, { status: code });

/** An API server on loopback that stores any kind. It validates nothing, and takes an apply for a merge patch. */
export class ApiServer {
  private objects = new Map();
  private events = [];
  private watchers = new Set();
  private answering = Promise.withResolvers();
  private server = Bun.serve({ hostname: "127.0.0.1", port: 0, idleTimeout: 0, fetch: (call) => this.answer(call) });
  readonly url = this.server.url.origin;

  /** Until this is called, every request hangs. */
  open(objects) {
    for (const object of objects) this.store("ADDED", object);
    this.answering.resolve();
  }

  all(kind?) {
    return [...this.objects.values()].filter((object) => !kind || object.kind === kind);
  }

  stop() {
    this.server.stop(true);
  }

  private async answer(request) {
    await this.answering.promise;
    const { pathname, searchParams: query } = new URL(request.url);
    const [, namespace, plural, name] = PATH.exec(pathname) ?? [];
    const known = this.objects.get(keyOf(plural, { namespace, name }));
    if (request.method === "GET" && !name) return this.list(plural, namespace, query);
    if (request.method === "POST") {
      const object = await request.json();
      object.metadata.name ??= `${object.metadata.generateName}${this.events.length}`;
      if (this.objects.has(keyOf(plural, object.metadata))) return failure(409, "AlreadyExists");
      return Response.json(query.has("dryRun") ? object : this.store("ADDED", object));
    }
    if (!known && !query.has("fieldManager")) return failure(404, "NotFound");
    if (request.method === "GET") return Response.json(known);
    if (request.method === "DELETE") return Response.json(this.store("DELETED", known));
    const object = merged(request.method === "PATCH" ? known : {}, await request.json());
    return Response.json(this.store(known ? "MODIFIED" : "ADDED", object));
  }

  private list(plural, namespace, query) {
    const terms = (query.get("fieldSelector")?.split(",") ?? []).map((term) => term.split("="));
    const isSelected = (object) =>
      pluralOf(object) === plural &&
      (!namespace || object.metadata.namespace === namespace) &&
      terms.every(([field, value]) => field.split(".").reduce((part, key) => part?.[key], object) === value);
    if (!query.has("watch")) {
      const metadata = { resourceVersion: String(this.events.length) };
      return Response.json({ metadata, items: this.all().filter(isSelected) });
    }
    let send: (event) => void;
    const stream = new ReadableStream({
      start: (controller) => {
        send = (event) => isSelected(event.object) && controller.enqueue(`${JSON.stringify(event)}\n`);
        // Bun sends the headers only with the first chunk.
        const metadata = { resourceVersion: query.get("resourceVersion") };
        controller.enqueue(`${JSON.stringify({ type: "BOOKMARK", object: { metadata } })}\n`);
        this.events.slice(Number(metadata.resourceVersion)).forEach(send);
        this.watchers.add(send);
      },
      cancel: () => void this.watchers.delete(send),
    });
    return new Response(stream);
  }

  private store(type, draft) {
    const { name, uid = `uid-${name}`, generation = 1, creationTimestamp = "2025-01-01T00:00:00Z" } = draft.metadata;
    const resourceVersion = String(this.events.length + 1);
    const object = merged(draft, { metadata: { uid, generation, creationTimestamp, resourceVersion } });
    if (type === "DELETED") this.objects.delete(keyOf(pluralOf(object), object.metadata));
    else this.objects.set(keyOf(pluralOf(object), object.metadata), object);
    this.events.push({ type, object });
    for (const send of this.watchers) send({ type, object });
    return object;
  }
}
