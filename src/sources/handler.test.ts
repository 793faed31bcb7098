import { expect, test } from "bun:test";
import { existsSync, readFileSync, rmSync, statSync } from "node:fs";
import { status } from "@grpc/grpc-js";
import { listen } from "../runtime/unix-socket.ts";
import { eventually } from "../testing/eventually.ts";
import { EXAMPLE_HANDLER, register, TestHandler } from "../testing/external-handler.ts";
import { afterTest, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";

const NAME = "example.com/sensor";
const SOCKET = "handlers/agent-registration.sock";
const sensor = (handler = {}, name = NAME) => ({ name, handler: { name: "sensors", ...handler } });
const problemsOf = (agent) => agent.problems.list().map(({ message }) => message);
const handlerOn = (node, options) => new TestHandler(node.path("handlers"), options);

test("the lists of a Unix and a network endpoint are merged, and a pod gets variables, nodes and mounts", async () => {
  const { node, kubelet } = await TestNode.serving(() => [sensor({ details: "bus: 1", properties: { mode: "fast" } })]);
  const deviceSpecs = [{ hostPath: "/dev/null", containerPath: "/dev/sensor", permissions: "r" }];
  const mounts = [{ hostPath: "/srv", containerPath: "/data", readOnly: true }];
  const near = await handlerOn(node).start([{ id: "a", properties: { URL: "u:a", ONLY: "1" }, deviceSpecs, mounts }]);
  const far = await handlerOn(node, { network: true }).start(["a", { id: "b", properties: { URL: "u:b" } }]);
  await node.holds(NAME, ["a", "b"]);
  for (const { requests } of [near, far])
    expect(requests).toEqual([{ details: "bus: 1", properties: { mode: "fast" } }]);
  const reply = await kubelet.allocate(NAME, ["a", "b"]);
  expect(reply).toMatchObject({ envs: { URL: "u:a,u:b", ONLY: "1," }, devices: deviceSpecs, mounts });
  far.send([]);
  await node.holds(NAME, ["a"]);
});

test("the socket has mode 0600, exists only while it is wanted, and returns when deleted", async () => {
  const { node, agent } = await TestNode.serving(() => [{ name: NAME, paths: "/dev/null" }]);
  expect(existsSync(node.path("handlers"))).toBe(false);
  agent.configure(node.parse([sensor()]));
  await eventually(() => expect(statSync(node.path(SOCKET)).mode & 0o777).toBe(0o600));
  rmSync(node.path("handlers"), { recursive: true });
  await handlerOn(node, { network: true }).start(["a"]);
  await node.holds(NAME, ["a"]);
  agent.configure(node.parse([]));
  await eventually(() => expect(existsSync(node.path(SOCKET))).toBe(false));
});

test("the example handler may start before any agent has", async () => {
  const directory = new TestNode().path("handlers");
  const example = Bun.spawn([process.execPath, EXAMPLE_HANDLER], {
    env: { DISCOVERY_HANDLERS_DIRECTORY: directory },
    stderr: "ignore",
  });
  afterTest(() => example.kill("SIGKILL"));
  await eventually(() => expect(existsSync(`${directory}/files.sock`)).toBe(true));
});

test("another agent's socket is left alone, and taken once it is free", async () => {
  const node = new TestNode();
  await node.kubelet.start();
  write(node.path("handlers/keep"));
  const other = await listen(node.path(SOCKET), (socket) => socket.destroy());
  const agent = await node.startAgent([sensor()]);
  await agent.logs("another process is serving it");
  expect(other.isReachable()).toBe(true);
  other.close();
  await handlerOn(node).start([]);
  await eventually(() => expect(problemsOf(agent)).toEqual([]));
});

test.each([
  [{ name: "", endpoint: "/a.sock" }, "name must be"],
  [{ name: "a\nb", endpoint: "/a.sock" }, "name must be"],
  [{ name: "a", endpoint: "a.sock" }, "absolute path"],
  [{ name: "a", endpoint: "https://127.0.0.1:1", endpointType: 1 }, "NETWORK endpoint must be"],
  [{ name: "a", endpoint: "/a.sock", endpointType: 7 }, "UDS or NETWORK"],
])("the registration %j is refused", async (registration, cause) => {
  const { node } = await TestNode.serving(() => [sensor()]);
  await handlerOn(node).register();
  const refusal = await register(node.path("handlers"), registration).catch((error) => error);
  expect(refusal).toMatchObject({ code: status.INVALID_ARGUMENT, details: expect.stringContaining(cause) });
});

test("a handler may register before it listens, and is not asked to register again after a restart", async () => {
  const { node, agent } = await TestNode.serving(() => [sensor()]);
  const handler = handlerOn(node);
  await handler.register();
  await agent.logs(`cannot connect to ${handler.endpoint}`);
  handler.devices = ["a"];
  await handler.listen();
  await node.holds(NAME, ["a"]);
  expect(JSON.parse(readFileSync(node.path("state/handlers.json"), "utf8"))).toEqual({
    version: 1,
    registrations: [{ name: "sensors", endpoint: handler.endpoint, shared: false }],
  });

  await agent.stop();
  await eventually(() => expect(handler.calls.size).toBe(0));
  handler.devices = undefined;
  await node.restartKubelet();
  await node.startAgent([sensor()]);
  await node.holds(NAME, ["a"]);
  handler.send(["b"]);
  await node.holds(NAME, ["b"]);
});

test.each([
  ["{", "it is damaged", "handlers.json.damaged"],
  ['{"version":2}', "from a newer devplugd", "handlers.json"],
])("the stored registrations %s are reported and kept", async (text, cause, keptAs) => {
  const { node, agent } = await TestNode.serving((node) => write(node.path("state/handlers.json"), text) && [sensor()]);
  await agent.logs(cause);
  await handlerOn(node).start(["a"]);
  await node.holds(NAME, ["a"]);
  expect(readFileSync(node.path("state", keptAs), "utf8")).toBe(text);
});

test.each([
  [
    "an oversized list",
    (handler) => handler.send([{ id: "x", properties: { A: "x".repeat(2 ** 20) } }]),
    "larger than",
  ],
  ["too many devices", (handler) => handler.send(Array.from({ length: 1001 }, (_, n) => `${n}`)), "limit is 1000"],
  ["an invalid list", (handler) => handler.send(["x", ""]), "device 2 has no id"],
  ["bytes that are no list", (handler) => handler.send(Buffer.from([0x0a, 0x7f])), "its list is malformed"],
  ["the end of the stream", (handler) => [...handler.calls][0].end(), "it ended the stream"],
  [
    "an error",
    (handler) => [...handler.calls][0].emit("error", { code: 3, details: "bad\nbus" }),
    'InvalidArgument: "bad\\nbus"',
  ],
  ["a crash", (handler) => handler.stop(), "cannot connect"],
])("%s is reported, and removes nothing", async (_, misbehave, cause) => {
  const { node, kubelet, agent } = await TestNode.serving(() => [sensor()]);
  const handler = await handlerOn(node).start(["a"]);
  await node.holds(NAME, ["a"]);
  misbehave(handler);
  await agent.logs(cause);
  expect((await agent.report()).resources[0].devices).toMatchObject([{ id: "a", healthy: true }]);
  expect(kubelet.healthy(NAME)).toEqual(["a"]);
  handler.stop();
  await handlerOn(node).start(["b"]);
  await node.holds(NAME, ["b"]);
  await eventually(() => expect(problemsOf(agent)).toEqual([]));
});

test("a secret file reaches the handler, also when rotated, and nothing else", async () => {
  const secret = "correct-horse-battery";
  const { node, agent } = await TestNode.serving((node) => [
    sensor({ secretFiles: { password: write(node.path("etc/password"), secret) } }),
  ]);
  const handler = await handlerOn(node).start(["a", { id: "b", properties: { URL: `rtsp://me:${secret}@cam` } }]);
  await node.holds(NAME, ["a"]);
  await agent.logs("repeats a secret in 1 device");
  [...handler.calls][0].emit("error", { code: status.UNAUTHENTICATED, details: `${secret} is wrong` });
  await agent.logs("Unauthenticated: its message is left out");
  const stored = [...new Bun.Glob("**/*.json").scanSync({ cwd: node.path("state"), absolute: true })];
  expect(stored).toHaveLength(2);
  const shown = [agent.lines, await agent.report(), stored.map((path) => readFileSync(path, "utf8"))];
  expect(JSON.stringify(shown)).not.toContain(secret);

  handler.devices = ["a"];
  write(node.path("etc/password"), "rotated");
  await eventually(() => expect(handler.requests.at(-1).properties).toEqual({ password: "rotated" }));
  rmSync(node.path("etc/password"));
  await agent.logs("etc/password: no such file");
  await eventually(() => expect(handler.calls.size).toBe(0));
  await node.holds(NAME, ["a"]);
});

test("the example handler works, and discover and doctor call it without disturbing the agent", async () => {
  const resources = (node) => [sensor({ name: "files", details: node.path("things") })];
  const { node, kubelet } = await TestNode.serving(resources);
  write(node.path("things/lamp"), "on\n");
  const env = { DISCOVERY_HANDLERS_DIRECTORY: node.path("handlers") };
  const example = Bun.spawn([process.execPath, EXAMPLE_HANDLER], { env });
  afterTest(() => example.kill("SIGKILL"));
  await node.holds(NAME, ["lamp"]);
  expect((await kubelet.allocate(NAME, ["lamp"])).envs).toEqual({ FILE_NAME: "lamp", FILE_TEXT: "on" });

  const { ino } = statSync(node.path(SOCKET));
  node.writeConfig(resources(node));
  const [found, doctor] = await Promise.all([node.cli("discover"), node.cli("doctor")]);
  expect(found.stdout).toMatch(/1 device, 1 allocatable.*lamp/s);
  expect(doctor).toMatchObject({ status: 0 });
  expect(statSync(node.path(SOCKET)).ino).toBe(ino);
  rmSync(node.path("things/lamp"));
  await node.holds(NAME, []);
});

test.each([
  [{ api: "dra" }, "handler makes no sense with api: dra"],
  [{ containerPath: "/dev/x" }, "handler takes no containerPath"],
  [{ handler: { name: "a b" } }, "without spaces"],
  [{ handler: { name: "a", properties: { x: "1" }, secretFiles: { x: "/x" } } }, "has x in both"],
])("a config with %j is refused", (more, cause) => {
  expect(() => new TestNode().parse([{ ...sensor(), ...more }])).toThrow(cause);
});

test("two nodes at one container path are both given, and two mounts at one are refused by name", async () => {
  const { node, kubelet, agent } = await TestNode.serving(() => [sensor()]);
  const deviceAt = (id, data) => ({
    id,
    deviceSpecs: [{ hostPath: `/dev/${id}`, containerPath: "/dev/sensor" }],
    mounts: [{ hostPath: data, containerPath: "/data" }],
  });
  await handlerOn(node).start([deviceAt("null", "/srv"), deviceAt("zero", "/srv"), deviceAt("full", "/opt")]);
  await node.holds(NAME, ["full", "null", "zero"]);
  expect(await kubelet.allocate(NAME, ["null", "zero"])).toMatchObject({
    devices: [
      { hostPath: "/dev/null", containerPath: "/dev/sensor" },
      { hostPath: "/dev/zero", containerPath: "/dev/sensor-2" },
    ],
    mounts: [{ hostPath: "/srv", containerPath: "/data" }],
  });
  await expect(kubelet.allocate(NAME, ["null", "full"])).rejects.toThrow("cannot both be mounted");
  expect(problemsOf(agent).join()).toContain("/srv and /opt cannot both be mounted at /data");
});
