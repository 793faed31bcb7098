import { expect, test } from "bun:test";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { parseConfig } from "../config/config.ts";
import { toDeviceId } from "../model/names.ts";
import { LOGIN, startCameras } from "../testing/camera-fixtures.ts";
import { eventually } from "../testing/eventually.ts";
import { TestHandler } from "../testing/external-handler.ts";
import { afterTest, scratchDirectory, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";
import { startOpcuaServer } from "../testing/opcua-server.ts";

const NAME = "example.com/camera";
const idOf = ({ xaddrs, identity }) => toDeviceId(`${xaddrs[0]}-${identity.uuid}`);
const problemsOf = (agent) => agent.problems.list().map(({ message }) => message);

/** Probes only these cameras, by unicast on loopback. */
function resourceFor(cameras, settings = {}) {
  const addresses = cameras.map(({ probeAddress }) => probeAddress);
  return { name: NAME, onvif: { interfaces: [], addresses, intervalSeconds: 1, ...settings } };
}

test("cameras are offered with no API server and no handler socket, and a pod gets their properties", async () => {
  const cameras = await startCameras({}, {});
  const { node, kubelet } = await TestNode.serving(() => [resourceFor(cameras)]);
  await node.holds(NAME, cameras.map(idOf));
  expect((await kubelet.allocate(NAME, cameras.map(idOf))).envs).toEqual({
    ONVIF_DEVICE_SERVICE_URL: cameras.map(({ xaddrs }) => xaddrs[0]).join(),
    ONVIF_DEVICE_UUID: cameras.map(({ identity }) => identity.uuid).join(),
    ONVIF_DEVICE_IP_ADDRESS: "127.7.0.1,127.7.0.2",
    ONVIF_DEVICE_MAC_ADDRESS: "02:AB:00:00:00:01,02:AB:00:00:00:02",
  });
  expect(existsSync(node.path("handlers"))).toBe(false);
  cameras[0].stop();
  await node.holds(NAME, [idOf(cameras[1])]);
});

test("each filter selects, and an edit is followed without a problem", async () => {
  const yard = "onvif://www.onvif.org/location/yard";
  const cameras = await startCameras({ scopes: [yard] }, {});
  const [first, second] = cameras;
  const { node, agent } = await TestNode.serving(() => [resourceFor(cameras, { scopes: { include: yard } })]);
  await node.holds(NAME, [idOf(first)]);
  for (const [filter, wanted] of [
    [{ uuids: { exclude: `urn:uuid:${first.identity.uuid.toUpperCase()}` } }, second],
    [{ ipAddresses: { include: first.identity.ip } }, first],
    [{ macAddresses: { exclude: first.identity.mac.toLowerCase() } }, second],
  ]) {
    agent.configure(node.parse([resourceFor(cameras, filter)]));
    await node.holds(NAME, [idOf(wanted)]);
  }
  expect(problemsOf(agent)).toEqual([]);
});

test("passwords are read from files, followed when they rotate, and shown nowhere", async () => {
  const own = { username: "porter", password: "own-horse-battery" };
  const cameras = await startCameras({ login: LOGIN }, { login: own });
  const { node, kubelet, agent } = await TestNode.serving((node) => [
    resourceFor(cameras, {
      macAddresses: { include: cameras.map(({ identity }) => identity.mac) },
      credentials: [
        { username: LOGIN.username, passwordFile: write(node.path("etc/default"), "wrong-horse-battery\n") },
        {
          uuid: cameras[1].identity.uuid,
          username: own.username,
          passwordFile: write(node.path("etc/own"), own.password),
        },
      ],
    }),
  ]);
  await node.holds(NAME, [idOf(cameras[1])]);
  await agent.logs("at 127.7.0.1 refuses to tell its addresses when asked with its credentials");
  write(node.path("etc/default"), `${LOGIN.password}\r\n`);
  await node.holds(NAME, cameras.map(idOf));
  await eventually(() => expect(problemsOf(agent)).toEqual([]));

  rmSync(node.path("etc/own"));
  await agent.logs("etc/own: no such file");
  await node.holds(NAME, cameras.map(idOf));
  const stored = readFileSync(node.path("state/resources", NAME, "found.json"), "utf8");
  const shown = [agent.lines, await agent.report(), stored, await kubelet.allocate(NAME, cameras.map(idOf))];
  expect(JSON.stringify(shown)).not.toMatch(/horse-battery|4711/);
});

test("after a reboot the last cameras are offered although no probe can be sent", async () => {
  const cameras = await startCameras({});
  const { node, kubelet, agent } = await TestNode.serving(() => [resourceFor(cameras)]);
  await node.holds(NAME, cameras.map(idOf));
  await agent.stop();
  await node.restartKubelet();
  const rebooted = await node.startAgent([resourceFor([], { interfaces: "absent0" })]);
  await rebooted.logs("cannot probe on absent0");
  await node.holds(NAME, cameras.map(idOf));
  const { envs } = await kubelet.allocate(NAME, cameras.map(idOf));
  expect(envs.ONVIF_DEVICE_SERVICE_URL).toBe(cameras[0].xaddrs[0]);
});

test("a handler named onvif is the external one, and is not given the built-in one's stored cameras", async () => {
  const cameras = await startCameras({});
  const { node, agent } = await TestNode.serving(() => [resourceFor(cameras)]);
  await node.holds(NAME, cameras.map(idOf));
  agent.configure(node.parse([{ name: NAME, handler: { name: "onvif" } }]));
  await node.holds(NAME, []);
  await new TestHandler(node.path("handlers"), { name: "onvif" }).start(["external"]);
  await node.holds(NAME, ["external"]);
});

test("an OPC UA server is offered under its URL, until a filter excludes it", async () => {
  const server = await startOpcuaServer(scratchDirectory(), "Press");
  afterTest(() => server.shutdown(0));
  const url = `opc.tcp://127.0.0.1:${server.endpoints[0].port}/UA/Press`;
  const press = (applicationNames) => ({ name: NAME, opcua: { discoveryUrls: url, applicationNames } });
  const { node, kubelet, agent } = await TestNode.serving(() => [press({ include: "Press" })]);
  await node.holds(NAME, [url]);
  expect((await kubelet.allocate(NAME, [url])).envs).toEqual({ OPCUA_DISCOVERY_URL: url });
  agent.configure(node.parse([press({ exclude: "Press" })]));
  await node.holds(NAME, []);
});

test("discover searches by itself, says why it finds nothing, and stores nothing", async () => {
  const cameras = await startCameras({});
  const node = new TestNode();
  const none = { ...resourceFor(cameras, { scopes: { include: "other" } }), name: "example.com/none" };
  node.writeConfig([resourceFor(cameras), none]);
  const { stdout } = await node.cli("discover");
  expect(stdout).toContain(`${NAME}: 1 device`);
  expect(stdout).toContain(idOf(cameras[0]));
  expect(stdout).toContain("no device answered, or none passed the filters");
  expect(existsSync(node.path("state"))).toBe(false);
});

test.each([
  ["onvif: {interfaces: []}", "has no interface and no address to probe"],
  ["onvif: {scopes: {include: a, exclude: b}}", "takes either include or exclude"],
  ["onvif: {scopes: {}}", "takes either include or exclude"],
  ["onvif: {ipAddresses: {exclude: 192.0.2.0/24}}", "must be an IP address"],
  ["onvif: {credentials: {username: a, password: b}}", 'unknown key "password"'],
  ["onvif: {credentials: [&one {username: a, passwordFile: /a}, *one]}", "has two credentials without a uuid"],
  ["onvif: {}, api: dra", "onvif makes no sense with api: dra"],
  ["onvif: {}, containerPath: /dev/camera", "onvif takes no containerPath"],
  ["opcua: {}", '"discoveryUrls" is missing'],
  ["opcua: {discoveryUrls: 'opc.tcp://press/'}", "must be an opc.tcp URL with a port"],
])("the config refuses %s", (keys, message) => {
  expect(() => parseConfig([{ file: "test", text: `resources: {name: ${NAME}, ${keys}}` }])).toThrow(message);
});
