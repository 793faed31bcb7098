import { describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { AkriNode, configuration, discovered, SHARED, sharedCluster } from "../../testing/akri-node.ts";
import { decodeUsage, INSTANCE } from "../objects.ts";

const OWN = "cam-fbcb99";
const SHARED_REF = { namespace: "default", name: SHARED };

function unshared(capacity = 1) {
  const akri = new AkriNode().find([discovered("foo0")]);
  akri.active = akri.update(configuration("cam", { capacity }));
  return akri;
}

describe("an Instance's resource and the pool", () => {
  test("share the slots, and each grants a repeated Allocate", async () => {
    const akri = unshared(2);
    await akri.allocate("cam", "cam-0");
    await akri.allocate("cam", "cam-0");
    expect([akri.healthy("cam"), akri.healthy(OWN)]).toEqual([["cam-0", "cam-1"], [`${OWN}-1`]]);
    await expect(akri.allocate(OWN, `${OWN}-0`)).rejects.toThrow("it is held as cam-0");
    await akri.allocate(OWN, `${OWN}-1`);
    await akri.allocate(OWN, `${OWN}-1`);
    expect([akri.healthy("cam"), akri.healthy(OWN)]).toEqual([["cam-0"], [`${OWN}-1`]]);
  });

  test("two devices of the pool with one container path are both given, unless their mounts clash", async () => {
    const deviceAt = (id, data) =>
      discovered(id, {
        nodes: [{ hostPath: `/dev/${id}`, containerPath: "/dev/sensor", permissions: "rw" }],
        mounts: [{ hostPath: data, containerPath: "/data", readOnly: false }],
      });
    const akri = new AkriNode().find([deviceAt("null", "/srv"), deviceAt("zero", "/srv")]);
    akri.update(configuration("cam"));
    const { nodes, mounts } = await akri.allocate("cam", "cam-0", "cam-1");
    expect(nodes.map(({ hostPath, containerPath }) => [hostPath, containerPath])).toEqual([
      ["/dev/null", "/dev/sensor"],
      ["/dev/zero", "/dev/sensor-2"],
    ]);
    expect(mounts).toHaveLength(1);
    akri.find([deviceAt("null", "/srv"), deviceAt("zero", "/opt")]);
    await expect(akri.allocate("cam", "cam-0", "cam-1")).rejects.toThrow(
      "/srv and /opt cannot both be mounted at /data",
    );
  });

  test("a container that asks the pool for two gets two devices", async () => {
    const akri = unshared(2).find([discovered("foo0"), discovered("foo1")]);
    const { env } = await akri.allocate("cam", "cam-0", "cam-1");
    expect(new Set(Object.values(env))).toEqual(new Set(["foo0", "foo1"]));
  });

  test("a held ID is not given to another device while its own is unplugged", async () => {
    const akri = unshared();
    await akri.allocate("cam", "cam-0");
    expect(akri.find([discovered("foo1")]).healthy("cam")).toEqual(["cam-1"]);
    akri.find([discovered("foo0"), discovered("foo1")]);
    expect((await akri.allocate("cam", "cam-0")).env.ID).toBe("foo0");
  });

  test("slots held beyond a lowered capacity still count against it", async () => {
    const akri = unshared(2);
    await akri.allocate(OWN, `${OWN}-1`);
    akri.update(configuration("cam", { capacity: 1 }));
    expect([akri.healthy(OWN), akri.healthy("cam")]).toEqual([[], []]);
    akri.clock.advance(10_000);
    expect(akri.healthy(OWN)).toEqual([`${OWN}-0`]);
  });
});

describe("a reserved slot", () => {
  const grant = { resource: `akri.sh/${OWN}`, replicaId: `${OWN}-0` };
  async function holding() {
    const akri = unshared();
    await akri.allocate(OWN, grant.replicaId);
    return akri;
  }
  const isFreeAfter = (akri, ms) => {
    akri.clock.advance(ms);
    return akri.healthy("cam").length === 1;
  };

  test("is freed after its pod has been gone for the grace period, and then kubelet is no longer polled", async () => {
    const akri = await holding();
    akri.listed = [grant];
    expect(isFreeAfter(akri, 60_000)).toBe(false);
    akri.listed = [];
    expect(isFreeAfter(akri, 5000)).toBe(false);
    expect(isFreeAfter(akri, 5000)).toBe(true);
    const { podListCalls } = akri;
    akri.clock.advance(60_000);
    expect(akri.podListCalls).toBe(podListCalls);
  });

  test("is kept while kubelet's pod list cannot be read", async () => {
    const akri = await holding();
    akri.listed = new Error("kubelet is down");
    expect(isFreeAfter(akri, 60_000)).toBe(false);
    expect(akri.problemMessages()).toEqual(["no slot can be freed: kubelet is down"]);
    akri.listed = [];
    expect(isFreeAfter(akri, 15_000)).toBe(true);
  });

  test("is kept while kubelet's checkpoint has its pod, and kubelet is made to rewrite the checkpoint", async () => {
    const akri = await holding();
    akri.checkpointed = [{ ...grant, variables: [] }];
    expect(isFreeAfter(akri, 600_000)).toBe(false);
    akri.checkpointed = [];
    const rewrites = akri.checkpointRewrites;
    expect(isFreeAfter(akri, 5000)).toBe(false);
    expect(akri.checkpointRewrites).toBeGreaterThan(rewrites);
    expect(isFreeAfter(akri, 5000)).toBe(true);
  });

  test("is kept after a reboot, while kubelet lists no pod yet", async () => {
    const before = await holding();
    before.checkpointed = [{ ...grant, variables: [] }];
    const akri = new AkriNode({ stateDirectory: before.stateDirectory, offline: true }).find([discovered("foo0")]);
    expect(akri.healthy(OWN)).toEqual([grant.replicaId]);
    expect(isFreeAfter(akri, 600_000)).toBe(false);
  });

  test.each(["cam-0", "cam-7"])(
    "stays on the device that a pod has as %s when the Configuration is recreated",
    async (id) => {
      const akri = new AkriNode().find([discovered("b")]);
      akri.update(configuration("cam"));
      const { env } = await akri.allocate("cam", "cam-0");
      akri.checkpointed = [{ resource: "akri.sh/cam", replicaId: id, variables: Object.keys(env) }];
      akri
        .find([discovered("a"), discovered("b")])
        .delete(configuration("cam"))
        .update(configuration("cam"));
      akri.clock.advance(60_000);
      const freeIds = akri.healthy("cam").filter((other) => other !== id);
      expect(freeIds).toHaveLength(1);
      expect((await akri.allocate("cam", freeIds[0])).env.ID).toBe("a");
    },
  );

  test.each([grant, { resource: "akri.sh/cam", replicaId: "cam-0" }])(
    "is recovered from a pod that holds $replicaId without a reservation",
    (held) => {
      const akri = new AkriNode().find([discovered("foo0")]);
      akri.listed = [held];
      const active = akri.update(configuration("cam"));
      akri.clock.advance(60_000);
      expect(active.reservations.all().map((reservation) => active.allocationOf(reservation))).toEqual([held]);
    },
  );
});

describe("a shared slot", () => {
  const [FIRST, SECOND] = [`${SHARED}-0`, `${SHARED}-1`];

  test("is not offered until its Instance is known, and follows what other nodes do", () => {
    const akri = new AkriNode().find(undefined);
    const setUsage = (deviceUsage) => {
      akri.server.mergePatch(INSTANCE, SHARED_REF, { spec: { deviceUsage } });
      akri.clock.advance(0);
    };
    akri.update(configuration("cam"));
    akri.pauseWatches().find([discovered("foo0")], true);
    expect(akri.healthy(SHARED)).toEqual([]);
    akri.resumeWatches();
    setUsage({ [FIRST]: "node-b" });
    expect(akri.resources.get(`akri.sh/${SHARED}`).devices).toMatchObject([
      { unhealthyReason: "it is held by node node-b" },
    ]);
    setUsage({ [FIRST]: null });
    expect([akri.healthy(SHARED), akri.healthy("cam")]).toEqual([[FIRST], ["cam-0"]]);
  });

  test("that another node has just taken is refused by name, but the pool moves on to the next", async () => {
    const { server, nodes } = sharedCluster(["a", "b"]);
    const [a, b] = nodes.map((akri) => akri.pauseWatches());
    await a.allocate(SHARED, FIRST);
    await expect(b.allocate(SHARED, FIRST)).rejects.toThrow("it is held by node a");
    await b.allocate("cam", "cam-0");
    expect(server.usage(SHARED)).toEqual({ [FIRST]: "a", [SECOND]: "C:cam-0:b" });
  });

  test("that Akri's own agent reserved is taken over, and freed like any other", async () => {
    const { server, nodes } = sharedCluster(["a"], { usage: { [FIRST]: "", [SECOND]: "C:0:a" } });
    const [akri] = nodes;
    expect(akri.healthy("cam")).toEqual(["0", "cam-0"]);
    await akri.allocate(SHARED, FIRST);
    expect(server.usage(SHARED)).toEqual({ [FIRST]: "a", [SECOND]: "C:0:a" });
    akri.clock.advance(10_000);
    expect(server.usage(SHARED)).toEqual({});
  });

  test("whose write got no answer is not granted, and is removed from the Instance", async () => {
    const { server, nodes } = sharedCluster(["a"]);
    const akri = nodes[0].pauseWatches();
    server.network = (write) => write() && Promise.reject(new Error("no answer"));
    await expect(akri.allocate(SHARED, FIRST)).rejects.toThrow("no answer");
    expect([server.usage(SHARED), akri.active.reservations.all()]).toEqual([{ [FIRST]: "a" }, []]);
    server.network = (write) => write();
    akri.resumeWatches().clock.advance(0);
    expect(server.usage(SHARED)).toEqual({});
  });

  test("never has two holders, however reservations, lost answers and stale caches interleave", async () => {
    const step = fc.record({ node: fc.nat(2), action: fc.constantFrom("first", "second", "pool", "see", "expire") });
    const rounds = fc.array(fc.array(step, { maxLength: 4 }), { minLength: 3, maxLength: 6 });
    let grants = 0;
    const property = fc.asyncProperty(fc.scheduler(), rounds, fc.nat(6), async (scheduler, rounds, loseEvery) => {
      const { server, nodes } = sharedCluster(["a", "b", "c"], { usage: { [FIRST]: "" } });
      for (const akri of nodes) akri.pauseWatches();
      let writes = 0;
      server.network = async (write) => {
        await scheduler.schedule(Promise.resolve());
        const answer = write();
        await scheduler.schedule(Promise.resolve());
        if (++writes % (loseEvery + 2) === 0) throw new Error("no answer");
        return answer;
      };
      const actions = {
        first: (akri) => akri.allocate(SHARED, FIRST).then(() => grants++),
        second: (akri) => akri.allocate(SHARED, SECOND).then(() => grants++),
        pool: (akri) => akri.allocate("cam", akri.healthy("cam").at(-1) ?? "cam-0").then(() => grants++),
        see: async (akri) => akri.resumeWatches().pauseWatches(),
        expire(akri) {
          for (const reservation of akri.active.reservations.all()) akri.active.reservations.release(reservation);
          return akri.active.allocator.record(server.get(INSTANCE, SHARED_REF));
        },
      };
      for (const round of rounds) {
        await scheduler.waitFor(Promise.allSettled(round.map(({ node, action }) => actions[action](nodes[node]))));
        for (const { node, active } of nodes) {
          for (const { slot } of active.reservations.all())
            expect(decodeUsage(server.usage(SHARED)[slot])?.node).toBe(node);
        }
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 60 });
    expect(grants).toBeGreaterThan(60);
  });
});
