import { expect, test } from "bun:test";
import { eventually } from "../testing/eventually.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { afterTest } from "../testing/fixtures.ts";
import { KubeClient } from "./client.ts";
import { wasRefused } from "./errors.ts";

const THING = { apiVersion: "v1", kind: "Thing", plural: "things" };
const busy = (status, seconds) => new Response("busy", { status, headers: seconds && { "retry-after": seconds } });

/** The server gives `replies` first, and then succeeds. `sent` has the clock's time for each request. */
function setUp(replies, rate) {
  const [clock, sent] = [new FakeClock(), []];
  const server = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: () => replies.shift() ?? Response.json("ok") });
  afterTest(() => server.stop(true));
  const send = (url, init) => {
    sent.push(clock.now());
    return fetch(url, init);
  };
  const client = new KubeClient({ access: async () => ({ server: server.url.origin }) }, clock, { send, rate });
  const create = (call) => client.create(THING, { metadata: { name: "a" } }, call).catch((error) => error);
  const watch = () =>
    client.watch(THING, { seconds: 60, signal: new AbortController().signal, onOpen() {}, onEvent() {} });
  return { clock, sent, create, watch };
}

test("after a burst, requests go out at the steady rate, and a quiet time refills the bucket", async () => {
  const { clock, sent, create } = setUp([], { perSecond: 10, burst: 3 });
  for (let round = 0; round < 2; round++) {
    const replies = Array.from({ length: 5 }, () => create());
    clock.advance(1000);
    await Promise.all(replies);
    clock.advance(59_000);
  }
  expect(sent).toEqual([0, 0, 0, 100, 200, 60_000, 60_000, 60_000, 60_100, 60_200]);
});

test("watches take no tokens", async () => {
  const { sent, create, watch } = setUp([], { perSecond: 1, burst: 1 });
  await Promise.all([watch(), watch(), create(), watch()]);
  expect(sent).toEqual([0, 0, 0, 0]);
});

test("a call that kubelet waits for overtakes the queue", async () => {
  const { clock, sent, create } = setUp([], { perSecond: 1, burst: 1 });
  await create();
  const stopping = new AbortController();
  const queued = Array.from({ length: 50 }, () => create({ signal: stopping.signal }));
  clock.advance(0);
  expect([await create({ unthrottled: true }), sent]).toEqual(["ok", [0, 0]]);
  stopping.abort();
  await Promise.all(queued);
});

test.each([429, 503])("Retry-After on a %d holds back every request and watch", async (status) => {
  const { clock, sent, create, watch } = setUp([busy(status, "5")]);
  expect(await create({ timeoutMs: 1000 })).toMatchObject({ status });
  const later = [create(), create(), watch()];
  clock.advance(6000);
  await Promise.all(later);
  expect(sent).toEqual([0, 5000, 5000, 5000]);
});

test("a request that got a 429 is sent again after the pause", async () => {
  const { clock, sent, create } = setUp([busy(429, "2")]);
  const reply = create();
  // Its deadline, and the pause.
  await eventually(() => expect(clock.pending).toBe(2));
  clock.advance(3000);
  expect([await reply, sent]).toEqual(["ok", [0, 2000]]);
});

test("a request is sent again at most 10 times", async () => {
  const { sent, create } = setUp(Array.from({ length: 20 }, () => busy(429, "0")));
  expect([(await create()).status, sent.length]).toEqual([429, 11]);
});

test("a write that got a 5xx is not sent again, since it may have landed", async () => {
  const { sent, create } = setUp([busy(504, "0")]);
  expect([wasRefused(await create()), sent]).toEqual([false, [0]]);
});

test("a request whose deadline falls within the pause fails at once, and no pause exceeds a minute", async () => {
  const { clock, sent, create } = setUp([busy(503, "86400")]);
  await create();
  const error = await create();
  expect([error.message, wasRefused(error)]).toEqual([
    "cannot create Thing a: the server has asked for a pause (Retry-After)",
    true,
  ]);
  clock.advance(60_000);
  expect([await create(), sent]).toEqual(["ok", [0, 60_000]]);
});

test("a request that is aborted during the pause is never sent", async () => {
  const { clock, sent, create } = setUp([busy(503, "5")]);
  await create();
  const stopping = new AbortController();
  const reply = create({ signal: stopping.signal });
  clock.advance(1000);
  stopping.abort(new Error("stopping"));
  expect([(await reply).message, sent, clock.pending]).toEqual(["cannot create Thing a: stopping", [0], 0]);
});

test.each([
  [429, undefined],
  [429, "soon"],
  [429, "-5"],
  [403, "5"],
])("a %d with Retry-After %p causes no pause", async (status, seconds) => {
  const { create } = setUp([busy(status, seconds)]);
  expect([(await create()).status, await create()]).toEqual([status, "ok"]);
});
