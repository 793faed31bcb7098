import { afterAll, beforeAll, expect, test } from "bun:test";
import { POD } from "../src/akri/controller/objects.ts";
import { instanceHash } from "../src/akri/names.ts";
import { CONFIGURATION, INSTANCE } from "../src/akri/objects.ts";
import { toDeviceId } from "../src/model/names.ts";
import { identityOf } from "../src/testing/camera.ts";
import { eventually } from "../src/testing/eventually.ts";
import { brokerPodSpec, startController, WITH_DEVICE } from "./akri/controller.ts";
import { startDevices } from "./akri/devices.ts";
import { AGENT_KUBECONFIG, type AkriSetup, setUpAkri } from "./akri/setup.ts";
import { EVENT, SECRET } from "./rig/api.ts";
import { BINARY, Cluster } from "./rig/cluster.ts";
import { Pod } from "./rig/pods.ts";

const NODE = "rig-node";
/** The node's address on a second network, which is not the one that the default route takes. */
const CAMERA_NETWORK = "198.51.100.1";
const CAMERA_IPV6 = "2001:db8::7";

let cluster: Cluster;
let admin: AkriSetup["admin"];
let list: AkriSetup["list"];
beforeAll(async () => {
  cluster = await Cluster.up();
  ({ admin, list } = await setUpAkri(cluster, ["default"]));
  await cluster.run("ip", "link", "add", "cams0", "up", "type", "bridge");
  await cluster.run("ip", "addr", "add", `${CAMERA_NETWORK}/24`, "dev", "cams0");
  await cluster.run("ip", "addr", "add", CAMERA_IPV6, "dev", "lo", "nodad");
  const akri = { onvif: { interfaces: ["cams*"], intervalSeconds: 1 }, opcua: { intervalSeconds: 1 } };
  await cluster.install({ kubeconfig: AGENT_KUBECONFIG, akri });
  await startController(cluster);
}, 600_000);
afterAll(() => cluster?.down());

const at = (name) => ({ namespace: "default", name });

function configure(name, discoveryHandler) {
  const brokerSpec = { brokerPodSpec: brokerPodSpec(WITH_DEVICE) };
  return admin.create(CONFIGURATION, { metadata: at(name), spec: { discoveryHandler, brokerSpec } });
}

/** Waits for the device's shared Instance and its broker, which has each property under both of its names. */
async function untilServed(configuration, id, properties) {
  const hash = instanceHash(id);
  const instance = await eventually(async () => {
    const instance = await admin.get(INSTANCE, at(`${configuration}-${hash}`));
    expect(instance?.spec).toMatchObject({ shared: true, nodes: [NODE] });
    expect(instance.spec.brokerProperties).toEqual(properties);
    return instance;
  });
  const broker = `${NODE}-${instance.metadata.name}-pod`;
  const environment = await eventually(() => cluster.run("kubectl", "exec", broker, "--", "env"), 60_000);
  for (const [name, value] of Object.entries(properties)) {
    expect(environment.split("\n")).toContain(`${name}=${value}`);
    expect(environment.split("\n")).toContain(`${name}_${hash.toUpperCase()}=${value}`);
  }
  return environment;
}

function untilWarned(configuration, text) {
  return eventually(async () => {
    const events = (await list(EVENT)).filter(({ involvedObject }) => involvedObject.name === configuration);
    expect(events.map(({ message }) => message).join("\n")).toContain(text);
  });
}

function untilAllGone() {
  return eventually(async () => expect([await list(INSTANCE), await list(POD)]).toEqual([[], []]), 40_000);
}

test("a camera on a chosen interface, with its login in a Secret, has Instances and brokers until it goes", async () => {
  const login = { username: "night-porter", password: "right-horse-battery" };
  const { uuid, ip, mac } = identityOf(1);
  const cameras = [
    { number: 1, port: 8080, login, clockErrorMs: -86_400_000, dialect: "indented", alsoAt: [CAMERA_IPV6] },
    { number: 2, port: 8080, hangsOn: "GetSystemDateAndTime" },
  ];
  await startDevices(cluster, "cameras", { cameras, multicastOn: CAMERA_NETWORK });
  const setSecret = (stringData) => admin.apply(SECRET, { metadata: at("login"), stringData }, "test");
  await setSecret({ ...login, password: "wrong-horse-battery" });
  await configure("onvif", {
    name: "onvif",
    discoveryDetails: JSON.stringify({ macAddresses: { items: [mac] } }),
    discoveryProperties: Object.keys(login).map((key) => ({
      name: `${key}_${uuid.replaceAll("-", "_")}`,
      valueFrom: { secretKeyRef: { ...at("login"), key } },
    })),
  });
  await untilWarned("onvif", `camera ${uuid} at ${ip} refuses to tell its addresses when asked with its credentials`);
  await untilWarned("onvif", `at ${identityOf(2).ip} cannot be reached: no reply within 1 s`);
  expect(await list(INSTANCE)).toEqual([]);

  await setSecret(login);
  const environments = [ip, `[${CAMERA_IPV6}]`].map((host) => {
    const url = `http://${host}:8080/onvif/device_service`;
    return untilServed("onvif", `${url}-${uuid}`, {
      ONVIF_DEVICE_SERVICE_URL: url,
      ONVIF_DEVICE_UUID: uuid,
      ONVIF_DEVICE_IP_ADDRESS: ip,
      ONVIF_DEVICE_MAC_ADDRESS: mac,
    });
  });
  const visible = [
    await Promise.all(environments),
    await cluster.run("journalctl", "-q", "-u", "devplugd*"),
    await cluster.run(BINARY, "status", "--json"),
    await list(EVENT),
    await list(INSTANCE),
  ];
  expect(JSON.stringify(visible)).not.toMatch(/night-porter|horse-battery/);

  await cluster.systemctl("stop", "cameras");
  await untilAllGone();
});

test("an OPC UA server has an Instance and a broker until it goes", async () => {
  await startDevices(cluster, "press", { opcua: { directory: "/run/press", name: "Press", port: 4840 } });
  const details = { opcuaDiscoveryMethod: { standard: {} }, applicationNames: { items: ["Press"] } };
  await configure("opcua", { name: "opcua", discoveryDetails: JSON.stringify(details) });
  // The server advertises itself under the host name that it was asked by.
  const url = "opc.tcp://localhost:4840/UA/Press";
  await untilServed("opcua", url, { OPCUA_DISCOVERY_URL: url });

  await cluster.systemctl("stop", "press");
  await untilWarned("opcua", "cannot ask opc.tcp://localhost:4840/: connection refused");
  await untilAllGone();
});

test("the node's own config gives a pod a camera and an OPC UA server, also after a power cut", async () => {
  const [CAMERA, PRESS, passwordFile] = ["example.com/camera", "example.com/press", "/etc/devplugd/camera-password"];
  const login = { username: "night-porter", password: "right-horse-battery" };
  const { uuid, ip, mac } = identityOf(1);
  const [cameraUrl, pressUrl] = [`http://${ip}:8080/onvif/device_service`, "opc.tcp://127.0.0.1:4840/UA/Press"];
  const cameras = [1, 2].map((number) => ({ number, port: 8080, login }));
  await startDevices(cluster, "cameras", { cameras, multicastOn: CAMERA_NETWORK });
  await startDevices(cluster, "press", { opcua: { directory: "/run/press", name: "Press", port: 4840 } });
  cluster.write(passwordFile, "wrong-horse-battery\n");
  const credentials = [{ username: login.username, passwordFile }];
  // There is no `akri` key and no kubeconfig.
  await cluster.install({
    resources: [
      { name: CAMERA, onvif: { interfaces: ["cams*"], macAddresses: { include: [mac] }, credentials } },
      { name: PRESS, opcua: { discoveryUrls: ["opc.tcp://127.0.0.1:4840/"] } },
    ],
  });
  const doctor = async () => (await cluster.attempt(BINARY, "doctor")).stdout;
  await eventually(async () => expect(await doctor()).toContain(`camera ${uuid} at ${ip} refuses to tell`));
  expect(await doctor()).toContain("that the login is right");
  expect(await cluster.held(CAMERA)).toEqual([]);

  cluster.write(passwordFile, `${login.password}\n`);
  const cameraId = toDeviceId(`${cameraUrl}-${uuid}`);
  await cluster.untilHeld(CAMERA, [cameraId]);
  await cluster.untilHeld(PRESS, [pressUrl]);
  const pod = await Pod.start(cluster, "recorder", { [CAMERA]: 1, [PRESS]: 1 });
  const expected = [
    `ONVIF_DEVICE_IP_ADDRESS=${ip}`,
    `ONVIF_DEVICE_MAC_ADDRESS=${mac}`,
    `ONVIF_DEVICE_SERVICE_URL=${cameraUrl}`,
    `ONVIF_DEVICE_UUID=${uuid}`,
    `OPCUA_DISCOVERY_URL=${pressUrl}`,
  ].join("\n");
  const variables = () => pod.sh("env | grep -E '^(ONVIF|OPCUA)_' | sort");
  expect(await variables()).toBe(expected);

  const discovered = await cluster.run(BINARY, "discover");
  for (const id of [cameraId, pressUrl]) expect(discovered).toContain(id);
  const visible = [
    discovered,
    await pod.sh("env"),
    await cluster.run("journalctl", "-q", "-u", "devplugd*"),
    await cluster.run(BINARY, "status", "--json"),
    await cluster.run(BINARY, "check", "--json"),
  ];
  expect(visible.join()).not.toContain("horse-battery");

  // Neither device answers when the node boots, so only the stored lists can get the pod admitted.
  await cluster.systemctl("stop", "cameras", "press");
  await pod.outlivePowerCut("devplugd");
  expect(await variables()).toBe(expected);
});
