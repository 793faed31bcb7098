import { afterAll, beforeAll, expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { instanceHash } from "../src/akri/names.ts";
import { CONFIGURATION, INSTANCE } from "../src/akri/objects.ts";
import { eventually } from "../src/testing/eventually.ts";
import { EXAMPLE_HANDLER, TestHandler } from "../src/testing/external-handler.ts";
import { afterTest } from "../src/testing/fixtures.ts";
import { brokerPodSpec, startController, WITH_DEVICE } from "./akri/controller.ts";
import { AGENT_KUBECONFIG, type AkriSetup, setUpAkri } from "./akri/setup.ts";
import { EVENT, POD, SECRET } from "./rig/api.ts";
import { BINARY, Cluster } from "./rig/cluster.ts";
import { Pod } from "./rig/pods.ts";

const DIRECTORY = "/var/lib/akri";
const AKRI = { kubeconfig: AGENT_KUBECONFIG, akri: {} };

let cluster: Cluster;
let admin: AkriSetup["admin"];
let list: AkriSetup["list"];
beforeAll(async () => {
  cluster = await Cluster.up();
  ({ admin, list } = await setUpAkri(cluster, ["default"]));
  await cluster.install(AKRI);
  await startController(cluster);
}, 600_000);
afterAll(() => cluster?.down());

const ref = (name, namespace = "default") => ({ namespace, name });
const handlerNamed = (name) =>
  new TestHandler(DIRECTORY, { name, shared: true, outside: (path) => cluster.path(path) });

async function configure(metadata, spec) {
  await admin.apply(CONFIGURATION, { metadata, spec }, "test");
  afterTest(async () => {
    await admin.delete(CONFIGURATION, metadata, {});
    await eventually(async () => expect(await admin.get(CONFIGURATION, metadata)).toBeUndefined());
  });
}

function warns(name, text) {
  return eventually(async () => {
    const events = (await list(EVENT)).filter(({ involvedObject }) => involvedObject.name === name);
    expect(events.map(({ message }) => message).join("\n")).toMatch(text);
  });
}

test("an external handler's device has a shared Instance and a broker, across a restart, until it goes", async () => {
  const [hash, device] = [instanceHash("tank-1"), { id: "tank-1", properties: { SENSOR_URL: "coap://tank-1" } }];
  const [name, broker] = [`tanks-${hash}`, `rig-node-tanks-${hash}-pod`];
  const deviceSpecs = [{ hostPath: "/dev/zero", containerPath: "/dev/tank", permissions: "r" }];
  const handler = await handlerNamed("tanks").start([{ ...device, deviceSpecs }]);
  expect(await cluster.run("stat", "-c", "%U %a", `${DIRECTORY}/agent-registration.sock`)).toBe("root 600");
  await configure(ref("tanks"), {
    discoveryHandler: { name: "tanks", discoveryDetails: "depth: 3" },
    brokerSpec: { brokerPodSpec: brokerPodSpec(WITH_DEVICE) },
  });
  const script = `test -c /dev/tank && echo $SENSOR_URL $SENSOR_URL_${hash.toUpperCase()}`;
  const inBroker = () => cluster.run("kubectl", "exec", broker, "--", "sh", "-c", script);
  expect(await eventually(inBroker, 60_000)).toBe("coap://tank-1 coap://tank-1");
  expect(handler.requests).toEqual([{ details: "depth: 3", properties: {} }]);
  const { spec } = await admin.get(INSTANCE, ref(name));
  expect(spec).toMatchObject({ shared: true, nodes: ["rig-node"], brokerProperties: device.properties });

  const both = () => Promise.all([admin.get(INSTANCE, ref(name)), admin.get(POD, ref(broker))]);
  const identities = async () => (await both()).map(({ metadata }) => [metadata.uid, metadata.deletionTimestamp]);
  const before = await identities();
  // It neither registers again nor answers at first, and what it then lists shows that the agent has caught up.
  handler.devices = undefined;
  await cluster.systemctl("kill", "--signal", "KILL", "devplugd");
  await eventually(() => expect(handler.requests).toHaveLength(2));
  await eventually(async () => expect(await cluster.run(BINARY, "status")).toContain(`${name}-0`));
  handler.send([{ ...device, deviceSpecs }, "tank-2"]);
  await eventually(async () => expect(await list(INSTANCE)).toHaveLength(2));
  expect(await identities()).toEqual(before);

  handler.send([]);
  await eventually(async () => expect([await list(INSTANCE), await list(POD)]).toEqual([[], []]), 60_000);
});

test("a Secret reaches the handler, again when rotated, and nothing else", async () => {
  const store = (password) => admin.apply(SECRET, { metadata: ref("login"), stringData: { password } }, "test");
  const using = (namespace) => ({
    discoveryHandler: {
      name: "doors",
      discoveryProperties: [
        { name: "pin", valueFrom: { secretKeyRef: { name: "login", key: "password", namespace } } },
      ],
    },
  });
  const log = await cluster.follow("devplugd");
  const handler = await handlerNamed("doors").start(["front"]);
  await store("sesame-first");
  await configure(ref("doors"), using("default"));
  await configure(ref("foreign", "kube-public"), using("default"));
  await configure(ref("ungranted", "kube-public"), using("kube-public"));
  await warns("foreign", /akri\.propertyNamespaces does not list/);
  await warns("ungranted", /forbidden.*--read-secrets/);
  await eventually(async () => expect(await list(INSTANCE)).toHaveLength(1));
  const [{ metadata }] = await list(INSTANCE);

  handler.devices = ["front", { id: "back", properties: { URL: "http://door/?pin=sesame-second" } }];
  await store("sesame-second");
  await warns("doors", /repeats a secret in 1 device/);
  expect(handler.requests.map(({ properties }) => properties.pin)).toEqual(["sesame-first", "sesame-second"]);
  for (const call of handler.calls) call.emit("error", { code: 16, details: "sesame-second is wrong" });
  await warns("doors", /Unauthenticated/);

  const instances = await list(INSTANCE);
  expect(instances).toMatchObject([{ metadata: { uid: metadata.uid } }]);
  const shown = [instances, await list(EVENT), await log(), await cluster.run(BINARY, "status", "--json")];
  expect(JSON.stringify(shown)).not.toContain("sesame");
  expect(await cluster.attempt("grep", "-rs", "sesame", "/var/lib/devplugd")).toMatchObject({ status: 1 });
});

test("with no kubeconfig, a pod gets a device from the example handler over TCP, which outlasts it for a while", async () => {
  const resources = [{ name: "example.com/lamp", handler: { name: "files", details: "/run/lamps" } }];
  await cluster.install({ resources });
  for (const lamp of ["desk", "hall"]) cluster.write(`/run/lamps/${lamp}`, "on");
  const example = ["--setenv", "POD_IP=127.0.0.1", process.execPath, EXAMPLE_HANDLER];
  await cluster.run("systemd-run", "--unit", "example-handler", ...example);
  await cluster.untilHeld("example.com/lamp", ["desk", "hall"]);
  rmSync(cluster.path("/run/lamps/hall"));
  await cluster.untilHeld("example.com/lamp", ["desk"]);
  const pod = await Pod.start(cluster, "lamp", { "example.com/lamp": 1 });
  expect(await pod.sh("echo $FILE_NAME $FILE_TEXT")).toBe("desk on");
  expect(await cluster.attempt(BINARY, "doctor")).toMatchObject({ status: 0 });

  await cluster.systemctl("stop", "example-handler");
  await eventually(async () => expect((await cluster.attempt(BINARY, "status")).stdout).toContain("cannot connect"));
  expect(await cluster.held("example.com/lamp")).toEqual(["desk"]);
  cluster.configure({ resources, handlers: { graceSeconds: 1 } });
  await cluster.systemctl("reload", "devplugd");
  await cluster.untilHeld("example.com/lamp", []);
});
