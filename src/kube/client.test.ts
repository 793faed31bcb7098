import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { afterTest } from "../testing/fixtures.ts";
import { KubeClient } from "./client.ts";
import { isConflict, wasRefused } from "./errors.ts";

const THING = { apiVersion: "example.com/v1", kind: "Thing", plural: "things" };
const REF = { namespace: "home", name: "one" };

function clientOf(respond, clock = new FakeClock()) {
  const server = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: respond });
  afterTest(() => server.stop(true));
  return new KubeClient({ access: async () => ({ server: server.url.origin }) }, clock);
}

const failureOf = (promise) => promise.catch((error) => error);
const watchOptions = (more) => ({ seconds: 60, signal: new AbortController().signal, onOpen() {}, ...more });

test("a refusal carries its status and reason, and says what was being done", async () => {
  const client = clientOf(() => Response.json({ reason: "Conflict", message: "it is dp-a's" }, { status: 409 }));
  const error = await failureOf(client.apply(THING, { metadata: REF }, "dp-b"));
  expect(error).toMatchObject({ message: "cannot apply Thing home/one: it is dp-a's", reason: "Conflict" });
  expect([isConflict(error), wasRefused(error)]).toEqual([true, true]);
});

test("a proxy's error is quoted, and is not taken for a refusal", async () => {
  const error = await failureOf(clientOf(() => new Response("Bad Gateway\n", { status: 502 })).get(THING, REF));
  expect([error.message, wasRefused(error)]).toEqual(["cannot get Thing home/one: HTTP 502: Bad Gateway", false]);
});

test("a write that gets no answer fails at its deadline, and may have landed", async () => {
  const clock = new FakeClock();
  const client = clientOf(() => new Promise(() => queueMicrotask(() => clock.advance(2000))), clock);
  const error = await failureOf(client.create(THING, { metadata: REF }, { timeoutMs: 2000 }));
  expect([error.message, wasRefused(error)]).toEqual(["cannot create Thing home/one: no answer in 2 s", false]);
  expect(clock.pending).toBe(0);
});

test("a name cannot lead to another path", async () => {
  const client = clientOf((request) => Response.json(new URL(request.url).pathname));
  const path = await client.get(THING, { namespace: "home", name: "../x?y" });
  expect(path).toBe("/apis/example.com/v1/namespaces/home/things/..%2Fx%3Fy");
  for (const name of ["", ".", ".."]) {
    await expect(client.delete(THING, { ...REF, name }, {})).rejects.toThrow("cannot delete a Thing named");
  }
});

test("the server's warnings are passed on", async () => {
  const headers = ['299 - "unknown field \\"a, b\\""', '299 - "second"'].map((text) => ["warning", text]);
  const warnings = [];
  await clientOf(() => Response.json({}, { headers })).get(THING, REF, { onWarning: (text) => warnings.push(text) });
  expect(warnings).toEqual(['unknown field "a, b"', "second"]);
});

test("a watch joins events that arrive a byte at a time, and ends with the server's error", async () => {
  const sent = [
    { type: "ADDED", object: { text: "kamera-ü" } },
    { type: "ERROR", object: { code: 410, reason: "Expired", message: "too old" } },
  ];
  const bytes = Buffer.from(sent.map((event) => `${JSON.stringify(event)}\n`).join(""));
  const body = new ReadableStream({
    start: (stream) => bytes.forEach((byte) => void stream.enqueue(Uint8Array.of(byte))),
  });
  const client = new KubeClient({ access: async () => ({}) }, new FakeClock(), {
    send: async () => new Response(body),
  });
  const events = [];
  const error = await failureOf(client.watch(THING, watchOptions({ onEvent: (event) => events.push(event) })));
  expect([events, error.status]).toEqual([[sent[0]], 410]);
});

test("a watch fails on a line that is not JSON, and drops a last event that is cut short", async () => {
  const outcomeOf = async (rest) => {
    const events = [];
    const client = clientOf(() => new Response(`{"type":"ADDED"}\n${rest}`));
    const error = await failureOf(client.watch(THING, watchOptions({ onEvent: ({ type }) => events.push(type) })));
    return [events, error?.message];
  };
  expect(await outcomeOf("<html>\n")).toEqual([["ADDED"], expect.stringContaining("cannot watch things")]);
  expect(await outcomeOf('{"type":"DEL')).toEqual([["ADDED"], undefined]);
});

test("a watch that the server does not end on time is dead, and its connection is closed", async () => {
  const [clock, closed] = [new FakeClock(), Promise.withResolvers()];
  const body = new ReadableStream({ start: (stream) => stream.enqueue("\n"), cancel: closed.resolve });
  const client = clientOf(() => new Response(body), clock);
  const error = await failureOf(client.watch(THING, watchOptions({ onOpen: () => clock.advance(70_000) })));
  expect(error.message).toBe("cannot watch things: no answer in 70 s");
  await closed.promise;
});
