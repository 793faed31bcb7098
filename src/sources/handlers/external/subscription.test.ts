import { expect, test } from "bun:test";
import { discovered } from "../../../testing/akri-node.ts";
import { FakeClock } from "../../../testing/fake-clock.ts";
import { NotAHandler } from "./discover.ts";
import { Registry } from "./registry.ts";
import { Subscription } from "./subscription.ts";

const GRACE_MS = 300_000;

/** A subscription on a fake clock. `status` is read again only when the subscription reports a change. */
class Bench {
  clock = new FakeClock();
  registry = new Registry([]);
  listening = new Set();
  calls = new Map();
  connections = 0;

  constructor(previous?) {
    const { clock, registry } = this;
    const discover = ({ endpoint, onConnected, onList }) =>
      new Promise((resolve, reject) => {
        if (!this.listening.has(endpoint)) throw new Error("nobody listens");
        this.connections++;
        onConnected();
        this.calls.set(endpoint, { onList, resolve, reject });
      });
    const found = previous && { shared: true, devices: previous.map((id) => discovered(id)) };
    const request = { name: "h", details: "", properties: new Map(), previous: found };
    this.subscription = new Subscription({ registry, clock, discover, graceMs: () => GRACE_MS }, request, () =>
      queueMicrotask(() => Object.assign(this, { status: this.subscription.status() })),
    );
  }

  start(endpoint, shared = true) {
    this.listening.add(endpoint);
    this.registry.add({ name: "h", endpoint, shared });
    return this.after(0);
  }

  send(endpoint, ...ids) {
    this.calls.get(endpoint).onList(ids.map((id) => discovered(id)));
    return this.after(200);
  }

  fail(endpoint) {
    this.calls.get(endpoint).reject(new Error("it broke"));
    return this.after(0);
  }

  drain(endpoint) {
    this.calls.get(endpoint).resolve();
    return this.after(0);
  }

  crash(endpoint) {
    this.listening.delete(endpoint);
    return this.fail(endpoint);
  }

  after(ms) {
    this.clock.advance(ms);
    return this;
  }

  get ids() {
    return this.status.found?.devices.map(({ id }) => id).sort();
  }
}

test("an endpoint's devices outlast it by the grace period, and it is then forgotten", () => {
  const bench = new Bench().start("/a").start("/b").send("/a", "x", "both").send("/b", "y", "both").after(1234);
  expect(bench.crash("/a").after(GRACE_MS - 1).ids).toEqual(["both", "x", "y"]);
  expect(bench.status.warnings).toEqual(['the handler "h" at /a: nobody listens']);
  expect(bench.after(2).ids).toEqual(["both", "y"]);
  expect(bench.after(11_000).registry.all()).toMatchObject([{ endpoint: "/b" }]);
  expect(bench.status.warnings).toEqual([]);
  bench.subscription.close();
  expect(bench.clock.pending).toBe(0);
});

test("a handler that returns in time loses nothing, and its next list applies at once", () => {
  const bench = new Bench()
    .start("/a")
    .send("/a", "x", "y")
    .crash("/a")
    .after(GRACE_MS - 1);
  expect(bench.start("/a").send("/a", "x").ids).toEqual(["x"]);
  expect(bench.after(2 * GRACE_MS).ids).toEqual(["x"]);
});

test("a handler that returns but sends no list keeps its registration, but not its devices", () => {
  const bench = new Bench().start("/a").send("/a", "x").fail("/a").after(GRACE_MS);
  expect(bench.status).toMatchObject({ found: { devices: [] }, warnings: [] });
  expect(bench.after(GRACE_MS).send("/a", "y").ids).toEqual(["y"]);
});

test("a handler that drains is called again, once a second at most, and keeps its devices with no warning", () => {
  const bench = new Bench().start("/a").send("/a", "x").drain("/a");
  expect(bench.connections).toBe(1);
  expect(bench.after(1000).connections).toBe(2);
  expect(bench.subscription.status()).toMatchObject({ found: { devices: [{ id: "x" }] }, warnings: [], silent: [] });
  expect(bench.send("/a", "y").after(2 * GRACE_MS).ids).toEqual(["y"]);
});

test("a handler that lists nothing after draining loses its devices in the end", () => {
  const bench = new Bench().start("/a").send("/a", "x").drain("/a");
  expect(bench.after(GRACE_MS).ids).toEqual(["x"]);
  expect(bench.after(GRACE_MS).status).toMatchObject({ found: { devices: [] }, warnings: [] });
});

test("a handler that fails or is away is a doubt, and one that lists nothing is not", () => {
  const bench = new Bench(["x"]).after(0);
  expect(bench.status.doubt).toBe('the handler "h" is not registered');
  expect(bench.start("/a").send("/a").status).toMatchObject({ found: { devices: [] }, doubt: undefined });
  expect(bench.crash("/a").after(5000).status.doubt).toBe('the handler "h" at /a: nobody listens');
});

test("a handler that has moved takes its devices along", () => {
  const bench = new Bench().start("/old").send("/old", "x", "y").crash("/old").start("/new");
  expect(bench.send("/new", "x").send("/new").ids).toEqual(["y"]);
});

test("what was found before a restart stays until every endpoint has answered", () => {
  const bench = new Bench(["x", "y", "z"]).after(0);
  expect(bench.status).toMatchObject({ found: { shared: true }, warnings: ['the handler "h" is not registered'] });
  expect(bench.start("/a").start("/b").send("/a", "x", "new").ids).toEqual(["new", "x", "y", "z"]);
  expect(bench.send("/b", "y").ids).toEqual(["new", "x", "y"]);
});

test("silence means unknown until the grace period ends, and then none", () => {
  const bench = new Bench().start("/a").after(GRACE_MS - 1);
  expect(bench.status).toEqual({ found: undefined, silent: ["/a"], inFirstGracePeriod: true, warnings: [] });
  expect(bench.after(1).status).toMatchObject({ found: { devices: [] }, inFirstGracePeriod: false });
});

test("a handler that registers again after each failure cannot make the agent spin", () => {
  const bench = new Bench().start("/a");
  for (let attempt = 0; attempt < 1000; attempt++) bench.fail("/a").start("/a").after(1);
  expect(bench.connections).toBeLessThan(10);
});

test("of lists that come in a burst, only a few are passed on, the last among them", () => {
  const bench = new Bench().start("/a");
  const seen = new Set();
  for (let n = 0; n < 50; n++) {
    bench.calls.get("/a").onList([discovered(`d${n}`)]);
    seen.add(bench.after(20).ids.join());
  }
  expect([...seen]).toEqual(["d0", "d9", "d19", "d29", "d39", "d49"]);
});

test("endpoints that disagree on sharing are reported", () => {
  const { status } = new Bench().start("/a", true).start("/b", false).send("/a", "x");
  expect(status).toMatchObject({ found: { shared: false }, warnings: [expect.stringContaining("disagree")] });
});

test("one name's endpoints push out only its own, and there is a limit to names", () => {
  const registry = new Registry([]);
  for (let n = 0; n < 256; n++) registry.add({ name: `h${n}`, endpoint: "/a", shared: false });
  for (let n = 0; n < 100; n++) registry.add({ name: "h0", endpoint: `/${n}`, shared: false });
  expect(registry.named("h0").at(0).endpoint).toBe("/84");
  expect(registry.all()).toHaveLength(255 + 16);
  expect(() => registry.add({ name: "more", endpoint: "/a", shared: false })).toThrow("the limit");
});

test("an endpoint at which another kind of server answers is forgotten at once", () => {
  const bench = new Bench().start("/a").send("/a", "x");
  bench.calls.get("/a").reject(new NotAHandler("a stranger"));
  expect([bench.after(0).registry.all(), bench.ids]).toEqual([[], ["x"]]);
});
