// Each side is tried against grpc-js, so that a mistake in reading the protocol cannot cancel itself out.

import { describe, expect, test } from "bun:test";
import { once } from "node:events";
import { connect, createServer } from "node:http2";
import { join } from "node:path";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";
import * as fc from "fast-check";
import { dial, listen } from "../runtime/unix-socket.ts";
import { call, handle, openClient, openStream, serve } from "../standin/grpc.ts";
import { eventually } from "../testing/eventually.ts";
import { afterTest, scratchDirectory } from "../testing/fixtures.ts";
import { openChannel } from "./client.ts";
import { DevicePlugin } from "./gen/deviceplugin/v1beta1_pb.ts";
import { routesOf } from "./routes.ts";
import { GrpcServer } from "./server.ts";
import { RpcError } from "./status.ts";
import { Deframer, encode, MessageTooLarge, pathOf } from "./wire.ts";

const { allocate, listAndWatch, preStartContainer } = DevicePlugin.method;
const AWKWARD = " 100% fünf\n💥 ";
const listOf = (ID) => ({ devices: [{ ID }] });
const socketPath = () => join(scratchDirectory(), "rpc.sock");

describe("framing", () => {
  test("messages come out whole, wherever the bytes are cut", () => {
    const ids = fc.array(fc.string({ maxLength: 40 }), { maxLength: 6 });
    const property = fc.property(ids, fc.array(fc.nat(300)), (ids, cuts) => {
      const frames = ids.map((id) => encode(listAndWatch.output, id ? listOf(id) : {}));
      const bytes = Buffer.concat(frames);
      const edges = [0, ...cuts.toSorted((one, other) => one - other), Infinity];
      const deframer = new Deframer(100);
      const messages = edges.slice(1).flatMap((end, index) => deframer.push(bytes.subarray(edges[index], end)));
      expect(messages).toEqual(frames.map((frame) => frame.subarray(5)));
      expect(deframer.isMidMessage).toBe(false);
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });

  test("the limit is judged by the prefix alone", () => {
    expect(new Deframer(100).push(Buffer.of(0, 0, 0, 0, 100))).toEqual([]);
    expect(() => new Deframer(100).push(Buffer.of(0, 0, 0, 0, 101))).toThrow(MessageTooLarge);
  });
});

describe("the server", () => {
  async function serving(handlers) {
    const server = new GrpcServer(routesOf(DevicePlugin, handlers));
    const sockets = [];
    const listener = await listen(socketPath(), (socket) => {
      sockets.push(socket);
      server.accept(socket);
    });
    const client = openClient(listener.path);
    afterTest(() => {
      client.close();
      listener.close();
    });
    return { server, client, sockets, path: listener.path };
  }

  test("takes and sends messages of many HTTP/2 frames", async () => {
    const { client } = await serving({
      allocate: ({ containerRequests: [{ devicesIds }] }) => ({ containerResponses: [{ envs: { A: devicesIds[0] } }] }),
    });
    const id = "x".repeat(3_000_000);
    const reply = await call(client, allocate, { containerRequests: [{ devicesIds: [id] }] });
    expect(reply.containerResponses[0].envs.A === id).toBe(true);
  });

  test.each([
    [new RpcError("NotFound", AWKWARD), status.NOT_FOUND, AWKWARD],
    [new Error("plain"), status.UNKNOWN, "plain"],
    [new Error("€".repeat(100_000)), status.UNKNOWN, "€".repeat(800)],
  ])("passes on an error's status and words: %#", async (error, code, details) => {
    const { client } = await serving({ allocate: () => Promise.reject(error) });
    expect(await call(client, allocate, {}).catch((error) => error)).toMatchObject({ code, details });
    expect((await call(client, preStartContainer, {}).catch((error) => error)).code).toBe(status.UNIMPLEMENTED);
  });

  test("a stream that fails gives its replies and then the error", async () => {
    const { client } = await serving({
      async *listAndWatch() {
        yield listOf("a");
        throw new RpcError("Aborted", "enough");
      },
    });
    const ids = [];
    const stream = openStream(client, listAndWatch, {}).on("data", ({ devices }) => ids.push(devices[0].ID));
    expect((await once(stream, "error"))[0]).toMatchObject({ code: status.ABORTED, details: "enough" });
    expect(ids).toEqual(["a"]);
  });

  test.each(["the client cancels", "the server hangs up"])("a stream is told when %s", async (cause) => {
    let ended: AbortSignal;
    const { client, server } = await serving({
      async *listAndWatch(_, _peer, signal) {
        ended = signal;
        yield listOf("a");
        await once(signal, "abort");
      },
    });
    const stream = openStream(client, listAndWatch, {}).on("error", () => {});
    await once(stream, "data");
    expect(ended.aborted).toBe(false);
    await (cause === "the client cancels" ? stream.cancel() : server.hangUp());
    await eventually(() => expect(ended.aborted).toBe(true));
  });

  test.each([{}, new Error("late")])("an answer for a client that has gone is dropped: %#", async (outcome) => {
    const [asked, answer] = [Promise.withResolvers(), Promise.withResolvers()];
    const { client, path } = await serving({
      allocate(_, peer) {
        asked.resolve(peer);
        return answer.promise;
      },
      preStartContainer: () => ({}),
    });
    const channel = await openChannel(path);
    const lost = channel.call(allocate, {}).catch(({ message }) => message);
    const { dismissed } = await asked.promise;
    channel.close();
    expect(await lost).toBe("the connection was lost");
    await eventually(() => expect(dismissed.aborted).toBe(true));
    (outcome instanceof Error ? answer.reject : answer.resolve)(outcome);
    expect(await call(client, preStartContainer, {})).toBeObject();
  });

  test("a call in progress is answered after a hang-up", async () => {
    const { client, server } = await serving({
      async allocate() {
        void server.hangUp();
        await new Promise(setImmediate);
        return {};
      },
    });
    expect((await call(client, allocate, {})).containerResponses).toEqual([]);
  });

  test("hanging up frees the socket of a client that has stopped reading", async () => {
    const asked = Promise.withResolvers();
    const { server, sockets, path } = await serving({
      async *listAndWatch() {
        setImmediate(asked.resolve);
        yield listOf("x".repeat(3_000_000));
      },
    });
    // The client's bytes reach the server, and nothing comes back.
    const frozen = (await dial(path)).pause();
    const relay = await listen(socketPath(), (socket) => socket.on("error", () => {}).pipe(frozen));
    const socket = await dial(relay.path);
    const session = connect("http://localhost", {
      createConnection: () => socket,
      settings: { initialWindowSize: 2 ** 30 },
    });
    afterTest(() => {
      session.destroy();
      frozen.destroy();
      relay.close();
    });
    if (session.connecting) await once(session, "connect");
    session.setLocalWindowSize(2 ** 30);
    const headers = { ":method": "POST", ":path": pathOf(listAndWatch), "content-type": "application/grpc" };
    session
      .request(headers)
      .on("error", () => {})
      .end(encode(listAndWatch.input, {}));
    await asked.promise;
    await server.hangUp();
    await eventually(() => expect(sockets[0].destroyed).toBe(true));
  });

  test("outlives a connection that closes at once", async () => {
    const { client, path } = await serving({ allocate: () => ({}) });
    (await dial(path)).destroy();
    expect((await call(client, allocate, {})).containerResponses).toEqual([]);
  });
});

describe("the client", () => {
  async function channelTo(path) {
    const channel = await openChannel(path);
    afterTest(channel.close);
    return channel;
  }

  async function toGrpcJs(addHandlers) {
    const path = socketPath();
    const server = await serve(path, addHandlers);
    afterTest(() => server.forceShutdown());
    return channelTo(path);
  }

  function streaming(handler) {
    const serialize = (list) => Buffer.from(toBinary(listAndWatch.output, create(listAndWatch.output, list)));
    return toGrpcJs((server) => server.register(pathOf(listAndWatch), handler, serialize, () => ({}), "serverStream"));
  }

  async function toBareHttp2(onStream) {
    const server = createServer().on("stream", (stream) => onStream(stream.on("error", () => {}).resume()));
    const listener = await listen(socketPath(), (socket) => server.emit("connection", socket));
    afterTest(() => listener.close());
    return channelTo(listener.path);
  }

  test("reads a reply, an error and a missing method", async () => {
    const channel = await toGrpcJs((server) =>
      handle(server, allocate, async ({ containerRequests }) => {
        if (containerRequests.length === 0) throw { code: status.ALREADY_EXISTS, details: AWKWARD };
        return { containerResponses: [{ envs: { A: "x".repeat(1_000_000) } }] };
      }),
    );
    const reply = await channel.call(allocate, { containerRequests: [{}] });
    expect(reply.containerResponses[0].envs.A.length).toBe(1_000_000);
    const failureOf = (method) => channel.call(method, {}).catch(({ status, message }) => ({ status, message }));
    expect(await failureOf(allocate)).toEqual({ status: "AlreadyExists", message: AWKWARD });
    expect((await failureOf(preStartContainer)).status).toBe("Unimplemented");
  });

  test("a slow reader gets every reply that came before the stream's error", async () => {
    const channel = await streaming(async (stream) => {
      for (const id of ["a", "b", "c"]) await new Promise((resolve) => stream.write(listOf(id), resolve));
      stream.emit("error", { code: status.ABORTED, details: "enough" });
    });
    const ids = [];
    const reading = async () => {
      for await (const reply of channel.stream(listAndWatch, {})) {
        const { devices } = fromBinary(listAndWatch.output, reply);
        ids.push(devices[0].ID);
        for (let round = 0; round < 5; round++) await channel.ping();
      }
    };
    expect(await reading().catch(({ status }) => status)).toBe("Aborted");
    expect(ids).toEqual(["a", "b", "c"]);
  });

  test("a slow reader gets every reply of a call that ended before the server went away", async () => {
    const channel = await toBareHttp2(async (stream) => {
      const { session } = stream;
      stream.respond({ ":status": 200 }, { waitForTrailers: true });
      for (const id of ["a", "b", "c"]) {
        await new Promise((resolve) => stream.write(encode(listAndWatch.output, listOf(id)), resolve));
      }
      stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
      stream.on("close", () => session.close()).end();
    });
    const ids = [];
    for await (const reply of channel.stream(listAndWatch, {})) {
      ids.push(fromBinary(listAndWatch.output, reply).devices[0].ID);
      await channel.closed;
    }
    expect(ids).toEqual(["a", "b", "c"]);
  });

  test("leaving a stream cancels it, and the channel goes on", async () => {
    let cancelled = 0;
    const channel = await streaming((stream) => stream.on("cancelled", () => cancelled++).write(listOf("a")));
    for (const expected of [1, 2]) {
      for await (const _ of channel.stream(listAndWatch, {})) break;
      await eventually(() => expect(cancelled).toBe(expected));
    }
  });

  test("a call that gets no answer ends by its limit, its signal or its channel", async () => {
    const channel = await toBareHttp2(() => {});
    const failureOf = (options) => channel.call(allocate, {}, options).catch(({ message }) => message);
    expect(await failureOf({ timeoutMs: 1 })).toBe("there is no answer within 1 ms");
    const stopping = new AbortController();
    const stopped = failureOf({ signal: stopping.signal });
    stopping.abort(new Error("stopped"));
    expect(await stopped).toBe("stopped");
    channel.close();
    expect(await failureOf({})).toBe("the connection was lost");
  });

  const replying =
    (body, trailers = { "grpc-status": "0" }) =>
    (stream) => {
      stream.respond({ ":status": 200 }, { waitForTrailers: true });
      stream.on("wantTrailers", () => stream.sendTrailers(trailers)).end(Buffer.from(body));
    };
  const page = (code) => (stream) => {
    stream.respond({ ":status": code });
    stream.end("<html>");
  };

  test.each([
    ["a page that is not found", page(404), "Unimplemented", "HTTP status 404"],
    ["a proxy's error", page(502), "Unknown", "HTTP status 502"],
    ["a reset", (stream) => stream.close(7), "Unavailable", "REFUSED_STREAM"],
    ["no status", replying([0, 0, 0, 0, 0], { other: "x" }), "Unavailable", "cut off"],
    ["a status that is no number", replying([], { "grpc-status": "x", "grpc-message": "5%" }), "Unknown", "5%"],
    ["no reply", replying([]), "Unimplemented", "no reply"],
    ["two replies", replying(Array(10).fill(0)), "Unimplemented", "more than one"],
    ["half a reply", replying([0, 0, 0, 0, 9, 1]), "Internal", "cut short"],
    ["a reply that is no protobuf", replying([0, 0, 0, 0, 2, 255, 255]), "Internal", "is no AllocateResponse"],
    ["a reply that claims 2 GiB", replying([0, 127, 255, 255, 255]), "ResourceExhausted", "larger than"],
  ])("%s is an error", async (_, onStream, status, words) => {
    const channel = await toBareHttp2(onStream);
    const error = await channel.call(allocate, {}).catch((error) => error);
    expect([error.status, error.message]).toEqual([status, expect.stringContaining(words)]);
  });
});
