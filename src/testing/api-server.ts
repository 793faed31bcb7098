import { CLAIM, SLICE } from "../dra/objects.ts";
import { NODE } from "../kube/node.ts";
import { FakeApi } from "./fake-api.ts";
import { afterTest, write } from "./fixtures.ts";

const ROUTE = /^\/(?:api\/v1|apis\/[^/]+\/v1)(?:\/namespaces\/([^/]+))?\/(\w+)(?:\/([^/]+))?$/;

/** Serves a FakeApi over HTTP on loopback, with the kinds that DRA uses, and writes a kubeconfig for it. */
export function serveApi(kubeconfigPath, nodeName) {
  const api = new FakeApi({ sleep: async () => {} });
  api.create(NODE, { metadata: { name: nodeName } });
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    idleTimeout: 0,
    fetch: (request) =>
      answer(api, request).catch(({ message, status: code = 500, reason }) =>
        Response.json({ kind: "Status", message, code, reason }, { status: code }),
      ),
  });
  afterTest(() => server.stop(true));
  const kubeconfig = {
    "current-context": "test",
    contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
    clusters: [{ name: "test", cluster: { server: server.url.origin } }],
    users: [{ name: "test", user: {} }],
  };
  write(kubeconfigPath, JSON.stringify(kubeconfig));
  return api;
}

async function answer(api, request) {
  const { pathname, searchParams } = new URL(request.url);
  const [, namespace, plural, name] = ROUTE.exec(pathname) ?? [];
  const kind = [NODE, CLAIM, SLICE].find((one) => one.plural === plural);
  const notFound = { message: `${pathname} is not found`, status: 404, reason: "NotFound" };
  if (!kind) throw notFound;
  if (request.method === "POST") return Response.json(api.create(kind, await request.json()));
  if (request.method === "PUT") return Response.json(api.update(kind, await request.json()));
  if (request.method === "DELETE") {
    api.delete(kind, { namespace, name }, (await request.json()).preconditions);
    return Response.json({});
  }
  if (name) return Response.json(api.get(kind, { namespace, name }) ?? (await Promise.reject(notFound)));

  const fields = (searchParams.get("fieldSelector") ?? "").split(",").filter(Boolean);
  const selects = ({ spec }) =>
    fields.every((field) => Object.entries(spec).some(([k, v]) => field === `spec.${k}=${v}`));
  if (!searchParams.has("watch")) {
    return Response.json({
      items: api.all(kind).filter(selects),
      metadata: { resourceVersion: `${api.history.length}` },
    });
  }
  const events = new ReadableStream({
    start(stream) {
      const options = {
        resourceVersion: searchParams.get("resourceVersion"),
        signal: request.signal,
        onOpen: () => stream.enqueue("\n"),
        onEvent: ({ type, object }) => selects(object) && stream.enqueue(`${JSON.stringify({ type, object })}\n`),
      };
      api
        .client()
        .watch(kind, options)
        .catch(() => {});
    },
  });
  return new Response(events);
}
