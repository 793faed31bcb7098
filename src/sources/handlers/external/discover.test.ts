import { expect, test } from "bun:test";
import { createServer } from "node:http2";
import { join } from "node:path";
import { create, toBinary } from "@bufbuild/protobuf";
import { encodeEnvelope } from "@connectrpc/connect/protocol";
import { DiscoverResponseSchema } from "../../../rpc/gen/discovery/v0_pb.ts";
import { dial, listen } from "../../../runtime/unix-socket.ts";
import { eventually } from "../../../testing/eventually.ts";
import { TestHandler } from "../../../testing/external-handler.ts";
import { afterTest, scratchDirectory } from "../../../testing/fixtures.ts";
import { discover } from "./discover.ts";

/** A call on a real socket, whose timers run only when the test fires them. */
function call(endpoint) {
  const [timers, lists, stopping] = [new Map(), [], new AbortController()];
  const clock = {
    after(delayMs, callback) {
      timers.set(callback, delayMs);
      return () => timers.delete(callback);
    },
  };
  const request = { details: "", properties: new Map() };
  const onList = (devices) => lists.push(devices[0].id);
  const failure = discover({ endpoint, request, clock, signal: stopping.signal, onConnected() {}, onList }).catch(
    ({ message }) => message,
  );
  afterTest(() => stopping.abort());
  const fire = (accepts) =>
    eventually(() => {
      const [callback] = timers.entries().find(([, delayMs]) => accepts(delayMs));
      timers.delete(callback);
      callback();
    });
  return { lists, failure, timers, fire, stop: () => stopping.abort() };
}

async function serve(onConnection) {
  const listener = await listen(join(scratchDirectory(), "handler.sock"), onConnection);
  afterTest(() => listener.close());
  return listener.path;
}

const PING = (delayMs) => delayMs > 300_000;
const ANSWER_LIMIT = (delayMs) => delayMs === 10_000;

test("a handler that accepts a connection and says nothing is given up on", async () => {
  const accepted = Promise.withResolvers();
  const { failure, fire } = call(await serve((socket) => accepted.resolve(socket.resume())));
  const socket = await accepted.promise;
  await fire(ANSWER_LIMIT);
  expect(await failure).toBe("it does not answer within 10 s");
  await eventually(() => expect(socket.destroyed).toBe(true));
});

test("something that does not speak gRPC is no handler", async () => {
  const { failure } = call(await serve((socket) => socket.end("HTTP/1.1 400 Bad Request\r\n\r\n")));
  expect(await failure).toBe("the connection was lost");
});

test("a quiet handler is kept while it answers pings, and given up on once it has frozen", async () => {
  const handler = new TestHandler(scratchDirectory());
  handler.devices = ["a"];
  await handler.listen();
  let freeze: () => void;
  const relay = await serve(async (near) => {
    const far = await dial(handler.endpoint);
    near.pipe(far).pipe(near);
    near.on("error", () => {});
    freeze = () => far.unpipe(near);
  });
  const { lists, failure, timers, fire } = call(relay);
  await eventually(() => expect(lists).toEqual(["a"]));
  await fire(PING);
  await eventually(() => expect([...timers.values()].some(PING)).toBe(true));
  freeze();
  await fire(PING);
  await fire(ANSWER_LIMIT);
  expect(await failure).toBe("it does not answer within 10 s");
  expect(timers.size).toBe(0);
});

/** A handler that sends the list "a", a GOAWAY and the list "b", and then leaves the call to `finish`. */
function drainingHandler(finish) {
  const encode = (id) =>
    encodeEnvelope(0, toBinary(DiscoverResponseSchema, create(DiscoverResponseSchema, { devices: [{ id }] })));
  return serve((socket) => {
    const server = createServer().on("stream", (stream) => {
      stream.on("error", () => {}).resume();
      stream.respond({ ":status": 200, "content-type": "application/grpc" }, { waitForTrailers: true });
      stream.write(encode("a"));
      stream.session.goaway();
      stream.write(encode("b"), () => finish(stream, socket));
    });
    server.emit("connection", socket);
  });
}

const endWith = (code) => (stream) =>
  stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": code })).end();

test.each([
  ["ends the call", endWith(0), undefined],
  ["ends the call as unavailable", endWith(14), undefined],
  ["ends the call with an error", endWith(3), 'Discover failed with InvalidArgument: ""'],
  ["cuts the connection", (_, socket) => socket.destroy(), undefined],
])("a handler that sends GOAWAY and later %s loses no list", async (_, finish, expected) => {
  const sent = Promise.withResolvers();
  const { lists, failure, fire } = call(await drainingHandler((...both) => sent.resolve(both)));
  await fire((delayMs) => delayMs < 1000);
  await eventually(() => expect(lists).toEqual(["a", "b"]));
  finish(...(await sent.promise));
  await fire((delayMs) => delayMs < 1000);
  expect(await failure).toBe(expected);
});

test("a list of half a million empty devices is refused by its count", async () => {
  const handler = new TestHandler(scratchDirectory());
  // The last device is malformed, so decoding the list first would give another error.
  handler.devices = Buffer.from(`${"0a00".repeat(500_000)}0a01ff`, "hex");
  await handler.listen();
  expect(await call(handler.endpoint).failure).toBe("its list has too many devices: the limit is 1000");
});

test("a flood is read one list at a time, and the rest waits at the handler", async () => {
  const handler = new TestHandler(scratchDirectory());
  let written = 0;
  handler.onCall = (stream) => {
    const pour = () => {
      while (stream.write([{ id: String(written++), properties: { A: "x".repeat(100_000) } }]));
    };
    stream.on("drain", pour);
    pour();
  };
  await handler.listen();
  const { lists, fire, stop } = call(handler.endpoint);
  for (const expected of [["0"], ["0", "1"], ["0", "1", "2"]]) {
    await eventually(() => expect(lists).toEqual(expected));
    await fire((delayMs) => delayMs < 1000);
  }
  expect(written).toBeLessThan(50);
  stop();
  await eventually(() => expect(handler.calls.size).toBe(0));
});
