import { afterAll, afterEach, beforeAll, expect, test } from "bun:test";
import { existsSync, rmSync, truncateSync } from "node:fs";
import { eventually } from "../src/testing/eventually.ts";
import { Cluster, DEVICE_PLUGINS } from "./rig/cluster.ts";
import { createClaim, publishedIds, setUpDra } from "./rig/dra.ts";
import { Pod } from "./rig/pods.ts";

const [OLD, NEW, CLAIMED] = ["example.com/old", "example.com/new", "example.com/claimed"];
const configOf = (...resources) => ({ resources, kubeconfig: "kubelet" });

let cluster: Cluster;
beforeAll(async () => {
  cluster = await Cluster.up();
  await setUpDra(cluster, [CLAIMED]);
}, 600_000);
afterEach(() => Pod.deleteAll(cluster));
afterAll(() => cluster?.down());

async function status() {
  return JSON.parse(await cluster.run("devplugd", "status", "--json")).agents[0];
}

function untilDevices(name, devices) {
  return eventually(async () => {
    expect((await status()).resources.find((one) => one.name === name)).toMatchObject({ state: "registered", devices });
  });
}

async function restartWith(...resources) {
  await cluster.systemctl("stop", "devplugd");
  cluster.configure(configOf(...resources));
  await cluster.systemctl("start", "devplugd");
}

test("a renamed resource withholds a held device until its pod has completed, which leaves the pod's directory", async () => {
  await cluster.install(configOf({ name: OLD, paths: "/dev/null" }));
  const pod = await Pod.start(cluster, "job", { [OLD]: 1 }, {}, { restartPolicy: "Never" });
  await restartWith({ name: NEW, paths: "/dev/null", group: "all" });
  await untilDevices(NEW, [{ reason: `pod default/job uses it as ${OLD}, through the device plugin API` }]);
  expect(await cluster.held(NEW)).toEqual([]);
  await cluster.attempt("kubectl", "exec", pod.name, "--", "touch", "/dev/exit");
  await cluster.untilHeld(NEW, ["all"]);
  await eventually(() => expect(existsSync(cluster.path(`/var/lib/devplugd/resources/${OLD}`))).toBe(false));
});

test("a device that only an init container asked for shows its holder, and stays listed when it is unplugged", async () => {
  await cluster.makeNode("/run/holders/stick");
  await cluster.install(configOf({ name: OLD, paths: "/run/holders/stick" }));
  const init = {
    name: "flash",
    image: "localhost/busybox:rig",
    command: ["true"],
    resources: { limits: { [OLD]: 1 } },
  };
  await Pod.start(cluster, "flasher", {}, {}, { initContainers: [init] });
  rmSync(cluster.path("/run/holders/stick"));
  const holders = [{ namespace: "default", pod: "flasher", container: "flash" }];
  await untilDevices(OLD, [{ healthy: false, holders }]);
  // Each status reads the pod list, after which an unheld device would be dropped.
  await untilDevices(OLD, [{ healthy: false, holders }]);
  await Pod.deleteAll(cluster);
  await untilDevices(OLD, []);
});

test("an unreadable checkpoint is reported, and frees no held device", async () => {
  await cluster.install(configOf({ name: OLD, paths: "/dev/null" }));
  await Pod.start(cluster, "holder", { [OLD]: 1 });
  await restartWith({ name: CLAIMED, api: "dra", paths: "/dev/null" });
  await untilDevices(CLAIMED, [{ healthy: false }]);
  truncateSync(cluster.path(`${DEVICE_PLUGINS}/kubelet_internal_checkpoint`), 20);
  await cluster.systemctl("restart", "devplugd");
  await untilDevices(CLAIMED, [{ reason: expect.stringContaining("pod default/holder uses it") }]);
  expect([(await status()).problems, await publishedIds(cluster, CLAIMED)]).toMatchObject([[{ topic: "holders" }], []]);
  await Pod.deleteAll(cluster);
  await eventually(async () => expect(await publishedIds(cluster, CLAIMED)).toEqual(["null"]));
});

test("a pod whose DRA resource was renamed while the agent was stopped can be deleted, and keeps its device until then", async () => {
  await cluster.install(configOf({ name: CLAIMED, api: "dra", paths: "/dev/null" }));
  await untilDevices(CLAIMED, [{ healthy: true }]);
  await createClaim(cluster, "claim", CLAIMED);
  await Pod.withClaim(cluster, "claimant", "claim");
  await restartWith({ name: NEW, paths: "/dev/null" });
  await untilDevices(NEW, [{ reason: `the claim default/claim uses it as ${CLAIMED}, through DRA` }]);
  await eventually(async () => expect(await publishedIds(cluster, CLAIMED)).toEqual([]));
  await Pod.deleteAll(cluster);
  await cluster.untilHeld(NEW, ["null"]);
  await eventually(() => expect(cluster.sockets("/var/lib/kubelet/plugins_registry")).toEqual([]));
});
