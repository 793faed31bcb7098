import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { SHARED, sharedCluster } from "../../testing/akri-node.ts";

const holders = (server) => Object.values(server.usage(SHARED)).sort();
const nodeNames = (count) => Array.from({ length: count }, (_, index) => `node-${index}`);

/** Each node admits one pod at the same moment, with a cache that shows every slot as free. Gives the outcomes. */
function race(nodes, size = 1) {
  return Promise.allSettled(nodes.map((akri) => akri.pauseWatches().admit(SHARED, size)));
}

test("any two nodes that ask for a shared Instance at once are both admitted", async () => {
  const { server, nodes } = sharedCluster(nodeNames(20));
  for (const pair of nodes.flatMap((one, index) => nodes.slice(0, index).map((other) => [one, other]))) {
    expect(await race(pair)).toMatchObject([{ status: "fulfilled" }, { status: "fulfilled" }]);
    expect(holders(server)).toEqual(pair.map(({ node }) => node).sort());
    for (const akri of pair) akri.resumeWatches().clock.advance(15_000);
  }
});

test("with more nodes than slots, every slot is granted once, in whatever order the writes land", async () => {
  const property = fc.asyncProperty(fc.scheduler(), fc.integer({ min: 1, max: 5 }), async (scheduler, capacity) => {
    const { server, nodes } = sharedCluster(nodeNames(6), { capacity });
    server.network = async (write) => {
      await scheduler.schedule(Promise.resolve());
      return scheduler.schedule(Promise.resolve(write()));
    };
    const outcomes = await scheduler.waitFor(race(nodes));
    const admitted = nodes.filter((_, index) => outcomes[index].status === "fulfilled");
    expect(admitted).toHaveLength(capacity);
    expect(holders(server)).toEqual(admitted.map(({ node }) => node));
    for (const { reason } of outcomes) if (reason) expect(reason.message).toContain("it is held by node");
  });
  await fc.assert(property, { seed: 1, numRuns: 25 });
});

test("a container that asks for several slots gets all of them or holds none", async () => {
  const { server, nodes } = sharedCluster(nodeNames(3), { capacity: 5 });
  const outcomes = await race(nodes, 2);
  const admitted = nodes.filter((_, index) => outcomes[index].status === "fulfilled");
  for (const akri of nodes) akri.resumeWatches().clock.advance(0);
  expect(admitted).toHaveLength(2);
  expect(holders(server)).toEqual(admitted.flatMap(({ node }) => [node, node]));
});

test("a slot that an init container passes on is kept, and only the rest are reserved", async () => {
  const { server, nodes } = sharedCluster(["a"], { capacity: 4 });
  const required = await nodes[0].admit(SHARED);
  const preferred = await nodes[0].prefer(SHARED, 2, required);
  expect(preferred).toEqual([...required, expect.any(String)]);
  expect(Object.keys(server.usage(SHARED)).sort()).toEqual(preferred.toSorted());
});

test("a node prefers a slot that it has reserved, so that a pod's replacement takes no second one", async () => {
  const { server, nodes } = sharedCluster(["a"], { capacity: 4 });
  for (const slot of nodes[0].healthy(SHARED)) {
    await nodes[0].allocate(SHARED, slot);
    expect([await nodes[0].prefer(SHARED), holders(server)]).toEqual([[slot], ["a"]]);
    nodes[0].clock.advance(15_000);
  }
});

test("a preferred slot that kubelet never allocates is freed", async () => {
  const { server, nodes } = sharedCluster(["a", "b"], { capacity: 1 });
  const [a, b] = nodes;
  const [slot] = await a.prefer(SHARED);
  a.clock.advance(0);
  expect([server.usage(SHARED), b.healthy(SHARED)]).toEqual([{ [slot]: "a" }, []]);
  a.clock.advance(15_000);
  expect([server.usage(SHARED), b.healthy(SHARED)]).toEqual([{}, [slot]]);
});

test("with the API server down, there is still a preference, and Allocate names the cause", async () => {
  const { server, nodes } = sharedCluster(["a"]);
  server.network = () => Promise.reject(new Error("connection refused"));
  const preferred = await nodes[0].prefer(SHARED);
  expect(preferred).toEqual([expect.stringContaining(SHARED)]);
  await expect(nodes[0].allocate(SHARED, ...preferred)).rejects.toThrow("connection refused");
  expect(nodes[0].active.reservations.all()).toEqual([]);
});

test("with the API server silent, the preference names the slot whose write is still on its way", async () => {
  const { server, nodes } = sharedCluster(["a"], { capacity: 8 });
  const [akri, answered] = [nodes[0], Promise.withResolvers()];
  server.network = (write) => answered.promise.then(write);
  const pending = akri.prefer(SHARED);
  akri.clock.advance(60_000);
  const [slot] = await pending;
  answered.resolve();
  await akri.allocate(SHARED, slot);
  expect(server.usage(SHARED)).toEqual({ [slot]: "a" });
});
