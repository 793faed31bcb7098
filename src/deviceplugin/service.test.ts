import { expect, test } from "bun:test";
import { connect } from "node:http2";
import { join } from "node:path";
import { status } from "@grpc/grpc-js";
import { NO_EDITS } from "../model/device.ts";
import { createSlots } from "../model/slots.ts";
import { DevicePlugin } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { GrpcServer } from "../rpc/server.ts";
import { Latest } from "../runtime/latest.ts";
import { dial, listen } from "../runtime/unix-socket.ts";
import { call, openClient, openStream } from "../standin/grpc.ts";
import { eventually } from "../testing/eventually.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { afterTest, device, scratchDirectory } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";
import { addPluginRoutes } from "./service.ts";

const NAME = "example.com/null";
const { allocate, listAndWatch } = DevicePlugin.method;

async function served(replicas = 1) {
  const { kubelet, agent, node } = await TestNode.serving((node) => [
    { name: NAME, paths: ["/dev/null", node.path("dev/*")], replicas },
  ]);
  const expectUnharmed = async () => {
    expect((await kubelet.allocate(NAME, ["null"])).devices).toHaveLength(1);
    expect(kubelet.registrations).toHaveLength(1);
  };
  return { node, kubelet, agent, expectUnharmed, ...kubelet.plugins.get(NAME) };
}

/** A call made by hand, so that it can be wrong. */
async function rawCall(socketPath, method, body, headers = {}) {
  const socket = await dial(socketPath);
  const session = connect("http://localhost", { createConnection: () => socket }).on("error", () => {});
  afterTest(() => session.destroy());
  const path = `/v1beta1.DevicePlugin/${method}`;
  const stream = session.request({ ":method": "POST", ":path": path, "content-type": "application/grpc", ...headers });
  const outcome = new Promise((resolve) => {
    stream.on("response", (reply) => reply[":status"] !== 200 && resolve(`http ${reply[":status"]}`));
    for (const event of ["response", "trailers"]) {
      stream.on(event, ({ "grpc-status": code }) => code && resolve(`grpc ${code}`));
    }
    stream.on("error", () => resolve("reset")).on("close", () => resolve("reset"));
  });
  stream.end(Buffer.from(body));
  return { stream, socket, outcome: () => stream.resume() && outcome };
}

async function bareService(resource) {
  const clock = new FakeClock();
  const latest = new Latest({ name: NAME, route: "direct", ...resource });
  const server = new GrpcServer((router) =>
    addPluginRoutes(router, { resource: latest, clock, events: {}, onAllocate() {} }),
  );
  const listener = await listen(join(scratchDirectory(), "plugin.sock"), (socket) => server.accept(socket));
  const client = openClient(listener.path);
  afterTest(() => {
    client.close();
    listener.close();
  });
  return { clock, latest, client };
}

test("Allocate answers once per container, and the same again when repeated", async () => {
  const { client } = await served(2);
  const request = { containerRequests: [{ devicesIds: ["null"] }, { devicesIds: ["null::1"] }] };
  const reply = await call(client, allocate, request);
  expect(reply.containerResponses.map(({ devices }) => devices.length)).toEqual([1, 1]);
  expect(await call(client, allocate, request)).toEqual(reply);
});

test("an unknown device ID fails that call alone, and is reported", async () => {
  const { kubelet, agent, expectUnharmed } = await served();
  const error = await kubelet.allocate(NAME, ["null", "../mem\n"]).catch((error) => error);
  expect(error.code).toBe(status.INVALID_ARGUMENT);
  expect(decodeURIComponent(error.details)).toBe(`${NAME} has no device "../mem\\n"`);
  await agent.logs("refused an allocation");
  await expectUnharmed();
});

test.each([
  ["a message that is no protobuf", "Allocate", [0, 0, 0, 0, 2, 255, 255], {}, "grpc 13"],
  ["a message cut short", "Allocate", [0, 0, 0, 0, 9, 1], {}, "grpc 13"],
  ["a message that claims 2 GiB", "Allocate", [0, 127, 255, 255, 255], {}, "grpc 8"],
  ["two messages", "Allocate", [0, 0, 0, 0, 0, 0, 0, 0, 0, 0], {}, "grpc 12"],
  ["a compressed message", "Allocate", [1, 0, 0, 0, 0], { "grpc-encoding": "gzip" }, "grpc 12"],
  ["no message", "Allocate", [], {}, "grpc 12"],
  ["an unknown method", "Explode", [0, 0, 0, 0, 0], {}, "grpc 12"],
  ["another protocol", "Allocate", [], { "content-type": "application/json" }, "http 415"],
  [
    "an encoded path as :authority",
    "GetDevicePluginOptions",
    [0, 0, 0, 0, 0],
    { ":authority": "%2Fvar%2Fa.sock" },
    "grpc 0",
  ],
])("%s harms nothing else", async (_, method, body, headers, expected) => {
  const { socket, expectUnharmed } = await served();
  expect(await (await rawCall(socket, method, body, headers)).outcome()).toBe(expected);
  await expectUnharmed();
});

test("bytes that are not HTTP/2 harm nothing else", async () => {
  const { socket, expectUnharmed } = await served();
  const garbage = await dial(socket);
  garbage.end("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
  await new Promise((resolve) => garbage.resume().on("close", resolve));
  await expectUnharmed();
});

test("a client that never reads holds up neither kubelet's updates nor the agent's exit", async () => {
  const { node, kubelet, agent, socket, expectUnharmed } = await served(5000);
  const stalled = await rawCall(socket, "ListAndWatch", [0, 0, 0, 0, 0]);
  await new Promise((resolve) => stalled.stream.once("response", resolve));
  stalled.socket.pause();
  for (const plugged of [1, 2, 3]) {
    node.plug(`stick${plugged}`);
    await kubelet.until(() => kubelet.healthy(NAME).length === 5000 * (plugged + 1));
  }
  await expectUnharmed();
  await agent.stop();
  expect(node.sockets()).toEqual([]);
});

test("an Allocate that hangs is given up on", async () => {
  const { clock, client } = await bareService({
    slots: createSlots([device("x")], 1),
    allocate: () => new Promise(() => {}),
  });
  const answer = call(client, allocate, { containerRequests: [{ devicesIds: ["x"] }] }).catch((error) => error);
  await eventually(() => expect(clock.pending).toBe(1));
  clock.advance(5000);
  expect(await answer).toMatchObject({ code: status.DEADLINE_EXCEEDED });
});

test("a change that kubelet cannot see is not sent", async () => {
  const withDevice = (more) => ({ slots: createSlots([device("x", more)], 1) });
  const { latest, client } = await bareService(withDevice());
  const lists = [];
  openStream(client, listAndWatch, {})
    .on("data", ({ devices }) => lists.push(devices.map(({ health }) => health).join()))
    .on("error", () => {});
  await eventually(() => expect(lists).toEqual(["Healthy"]));
  latest.set(withDevice({ attributes: { serial: "new" } }));
  await new Promise(setImmediate);
  latest.set(withDevice({ unhealthyReason: "broken" }));
  await eventually(() => expect(lists).toEqual(["Healthy", "Unhealthy"]));
});

test("a replica whose device goes while it is allocated stays listed until a second after the reply", async () => {
  const [asked, reply] = [Promise.withResolvers(), Promise.withResolvers()];
  const withDevices = (...ids) => ({
    slots: createSlots(
      ids.map((id) => device(id)),
      2,
    ),
    allocate() {
      asked.resolve();
      return reply.promise;
    },
  });
  const { clock, latest, client } = await bareService(withDevices("x"));
  let list = "";
  openStream(client, listAndWatch, {})
    .on("data", ({ devices }) => (list = devices.map(({ ID, health }) => `${ID} ${health}`).join()))
    .on("error", () => {});
  const expectList = (expected) => eventually(() => expect(list).toBe(expected));
  const answer = call(client, allocate, { containerRequests: [{ devicesIds: ["x::1"] }] });
  await asked.promise;
  latest.set(withDevices());
  await expectList("x::1 Unhealthy");

  clock.advance(3000);
  reply.resolve(NO_EDITS);
  await answer;
  clock.advance(999);
  latest.set(withDevices("y"));
  await expectList("y Healthy,y::1 Healthy,x::1 Unhealthy");
  clock.advance(1000);
  await expectList("y Healthy,y::1 Healthy");
});
