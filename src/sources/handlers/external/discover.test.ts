import { expect, test } from "bun:test";
import { join } from "node:path";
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
