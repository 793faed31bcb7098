import { describe, expect, test } from "bun:test";
import { chmodSync, existsSync, readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { APIS } from "./model/backend.ts";
import { eventually } from "./testing/eventually.ts";
import { TestHandler } from "./testing/external-handler.ts";
import { plug } from "./testing/fixtures.ts";
import { TestNode } from "./testing/node.ts";
import { GpuHost } from "./testing/nvidia/gpu-host.ts";

const [OLD, NEW] = ["a.com/old", "a.com/new"];

async function serve(...resources) {
  const node = new TestNode();
  await node.kubelet.start();
  return { node, kubelet: node.kubelet, agent: await node.startAgent(resources) };
}

/** Starts the pod "holder" on a replica, through the resource's API, and gives the function that deletes it. */
async function hold(node, { name, api }, id) {
  if (api === "dra") {
    await node.publishes(name, [id]);
    await node.prepare("holder", name, id);
    return () => node.unprepare("holder", name);
  }
  await node.holds(name, [id]);
  await node.kubelet.admit("holder", name);
  return () => node.kubelet.deletePod("holder");
}

const offers = (node, { name, api }, ids) => (api === "dra" ? node.publishes(name, ids) : node.holds(name, ids));
const reportOf = async (agent, name) => (await agent.report()).resources.find((resource) => resource.name === name);

function withholds(agent, name, reason) {
  return eventually(async () => {
    const { state, devices } = await reportOf(agent, name);
    expect([state, devices.map((device) => device.reason)]).toEqual(["registered", [expect.stringContaining(reason)]]);
  });
}

describe("a held device is given to no second pod", () => {
  const cases = APIS.flatMap((from) => APIS.flatMap((to) => ["reload", "restart"].map((how) => [from, to, how])));

  test.each(cases)("when its resource is renamed from %s to %s, by a %s", async (from, to, how) => {
    const before = { name: OLD, api: from, paths: "/dev/null" };
    // The ID changes too, so only the hardware can match.
    const after = { name: NEW, api: to, paths: "/dev/null", group: "all" };
    let { node, agent } = await serve(before);
    const deletePod = await hold(node, before, "null");
    if (how === "reload") agent.configure(node.parse([after]));
    else agent = await agent.stop().then(() => node.startAgent([after]));

    await withholds(agent, NEW, `${from === "dra" ? "the claim" : "pod"} default/holder uses it as ${OLD}`);
    await offers(node, after, []);
    await deletePod();
    await offers(node, after, ["all"]);
  });

  test("when an edit gives it another ID in the same resource", async () => {
    const before = { name: OLD, paths: "/dev/null" };
    const { node, kubelet, agent } = await serve(before);
    const deletePod = await hold(node, before, "null");
    agent.configure(node.parse([{ ...before, group: "all" }]));
    await eventually(() =>
      expect(kubelet.lists.get(OLD).map(({ health }) => health)).toEqual(["Unhealthy", "Unhealthy"]),
    );
    deletePod();
    await node.holds(OLD, ["all"]);
  });

  test("when an edit moves it to a resource that was already there", async () => {
    const { node, agent } = await serve({ name: OLD, paths: "/dev/null" }, { name: NEW, paths: "/dev/zero" });
    const deletePod = await hold(node, { name: OLD }, "null");
    agent.configure(
      node.parse([
        { name: OLD, paths: "/dev/zero" },
        { name: NEW, paths: "/dev/null" },
      ]),
    );
    await withholds(agent, NEW, `uses it as ${OLD}`);
    deletePod();
    await node.holds(NEW, ["null"]);
  });

  test("until kubelet has dropped the finished pod from its checkpoint, which it is made to do", async () => {
    const { node, kubelet, agent } = await serve({ name: OLD, paths: "/dev/null" });
    await hold(node, { name: OLD }, "null");
    agent.configure(node.parse([{ name: NEW, paths: "/dev/null" }]));
    await withholds(agent, NEW, OLD);
    // A completed pod keeps its directory.
    kubelet.grants = [];
    await node.holds(NEW, ["null"]);
  });

  test.each(["running", "restarted", "restarted with kubelet down"])(
    "while the checkpoint is unreadable and the agent is %s",
    async (how) => {
      const after = { name: NEW, api: "dra", paths: "/dev/null" };
      let { node, kubelet, agent } = await serve({ name: OLD, paths: "/dev/null" });
      const deletePod = await hold(node, { name: OLD }, "null");
      agent.configure(node.parse([after]));
      await withholds(agent, NEW, OLD);
      truncateSync(node.path("kubelet/device-plugins/kubelet_internal_checkpoint"), 20);
      if (how.endsWith("down")) kubelet.stop();
      if (how !== "running") agent = await agent.stop().then(() => node.startAgent([after]));

      await agent.logs("cannot read kubelet's checkpoint");
      await eventually(async () => expect((await reportOf(agent, NEW)).devices).toMatchObject([{ healthy: false }]));
      expect((await agent.report()).problems).toContainEqual({ topic: "holders", message: expect.any(String) });
      expect(agent.lines).not.toContainEqual(expect.stringContaining("healthy again"));
      if (how.endsWith("down")) await kubelet.start();
      deletePod();
      await node.publishes(NEW, ["null"]);
    },
  );

  test("that only kubelet's pod list knows of", async () => {
    const node = new TestNode();
    await node.kubelet.start();
    node.kubelet.grants.push({ pod: "holder", resource: OLD, ids: ["null"] });
    writeFileSync(node.path("kubelet/device-plugins/kubelet_internal_checkpoint"), "{");
    await withholds(await node.startAgent([{ name: NEW, api: "dra", paths: "/dev/null" }]), NEW, "pod default/holder");
  });
});

test.each(["handler", "nvidia"])("a node that a %s resource offers is not offered through DRA too", async (source) => {
  const node = new TestNode();
  const host = new GpuHost(node.path("driver"));
  host.installSmi([{}]);
  const hostPath = plug(host.path("dev/nvidia0"));
  const settings = { handler: { name: "sensors" }, nvidia: { ...host.settings, discovery: "nvidia-smi" } }[source];
  await node.kubelet.start();
  const agent = await node.startAgent([
    { name: OLD, [source]: settings },
    { name: NEW, api: "dra", paths: hostPath },
  ]);
  const devices = [{ id: "a", deviceSpecs: [{ hostPath, containerPath: "/dev/a" }] }];
  if (source === "handler") await new TestHandler(node.path("handlers")).start(devices);
  await withholds(agent, NEW, `its hardware is offered as ${OLD}, through the device plugin API`);
  await eventually(() => expect(agent.problems.list().map(({ topic }) => topic)).toEqual(["overlap", "overlap"]));
});

test("while a resource moves to DRA, its held device stays healthy and goes to no new pod", async () => {
  const other = { name: NEW, paths: "/dev/null" };
  const { node, kubelet, agent } = await serve({ name: OLD, paths: "/dev/null" }, other);
  await hold(node, { name: OLD }, "null");
  agent.configure(node.parse([{ name: OLD, api: "dra", paths: "/dev/null" }, other]));
  await agent.logs("it moves to DRA once");
  expect((await reportOf(agent, OLD)).devices).toMatchObject([{ healthy: true }]);
  await expect(kubelet.allocate(OLD, ["null"])).rejects.toThrow("being moved to DRA");
});

test("devices that share an ID but no hardware do not conflict", async () => {
  const claimed = { name: OLD, api: "dra", paths: "/dev/null", group: "all" };
  const { node, agent } = await serve(claimed, { name: NEW, paths: "/dev/zero", group: "all" });
  await hold(node, claimed, "all");
  expect(await agent.report()).toMatchObject({
    resources: [
      { devices: [{ healthy: true, holders: [{ pod: "holder", claim: "holder" }] }], claims: [{ pods: ["holder"] }] },
      { devices: [{ healthy: true, holders: [] }], problems: [] },
    ],
  });
});

test("the holders stay known while kubelet refuses to list its pods", async () => {
  const { node, kubelet, agent } = await serve({ name: OLD, paths: "/dev/null" });
  await hold(node, { name: OLD }, "null");
  const { devices } = await reportOf(agent, OLD);
  kubelet.stop();
  expect(devices).toMatchObject([{ holders: [{ namespace: "default", pod: "holder" }] }]);
  expect(await agent.report()).toMatchObject({
    kubelet: { podResourcesError: expect.any(String) },
    resources: [{ devices }],
  });
});

test("only root can read a claim's CDI spec", async () => {
  const resource = { name: OLD, api: "dra", paths: "/dev/null", env: { TOKEN: "secret" } };
  const { node, agent } = await serve(resource);
  await hold(node, resource, "null");
  const spec = node.path("cdi", readdirSync(node.path("cdi"))[0]);
  expect(statSync(spec).mode & 0o777).toBe(0o600);
  // As release 0.2.0 left it.
  await agent.stop();
  chmodSync(spec, 0o644);
  await node.startAgent([resource]);
  await eventually(() => expect(statSync(spec).mode & 0o777).toBe(0o600));
});

test("a refused allocation is no problem once its resource has been removed and put back", async () => {
  const resource = { name: OLD, paths: "/dev/null" };
  const { node, kubelet, agent } = await serve(resource);
  await node.holds(OLD, ["null"]);
  await expect(kubelet.allocate(OLD, ["unknown"])).rejects.toThrow("has no device");
  expect(agent.problems.list()).toMatchObject([{ topic: "allocate" }]);
  for (const resources of [[], [resource]]) await agent.configure(node.parse(resources));
  expect(agent.problems.list()).toEqual([]);
});

describe("the claim of a DRA resource that was removed while the agent was stopped", () => {
  const resource = { name: OLD, api: "dra", paths: "/dev/null" };
  async function prepared() {
    const { node, agent } = await serve(resource);
    const deletePod = await hold(node, resource, "null");
    await agent.stop();
    return { node, deletePod, claims: node.path("state/resources", OLD, "claims.json") };
  }

  test("is unprepared by a driver that publishes nothing, and then stops", async () => {
    const { node, deletePod, claims } = await prepared();
    const agent = await node.startAgent([]);
    await node.publishes(OLD, []);
    await eventually(async () => expect((await agent.report()).problems).toMatchObject([{ topic: "claims" }]));
    await deletePod();
    await eventually(() => expect([existsSync(claims), node.sockets("plugins_registry")]).toEqual([false, []]));
    expect((await agent.report()).problems).toEqual([]);
  });

  test("is also unprepared if the resource is configured, but cannot be scanned", async () => {
    const { node, deletePod, claims } = await prepared();
    const agent = await node.startAgent([{ name: OLD, api: "dra", udev: 'KERNEL=="x"' }], {
      directories: { ...node.parse([]).directories, sys: "/dev/null/sys" },
    });
    await agent.logs("its 1 prepared claim can only be unprepared");
    expect(readdirSync(node.path("cdi"))).toHaveLength(1);
    await deletePod();
    expect([existsSync(claims), readdirSync(node.path("cdi"))]).toEqual([false, []]);
  });

  test.each(["this agent", "another agent"])("is served again when %s gets the resource back", async (who) => {
    const { node, claims } = await prepared();
    const [agent, record] = [await node.startAgent([]), readFileSync(claims, "utf8")];
    await node.publishes(OLD, []);
    if (who === "this agent") agent.configure(node.parse([resource]));
    else await node.startAgent([resource]);
    await eventually(() => expect([node.sockets("plugins_registry").length, agent.problems.list()]).toEqual([1, []]));
    await node.publishes(OLD, ["null"]);
    expect(readFileSync(claims, "utf8")).toBe(record);
  });
});
