// Each side is tried against grpc-js, so that a mistake in reading the protocol cannot cancel itself out.

import { describe, expect, test } from "bun:test";
import { once } from "node:events";
import { connect, createServer } from "node:http2";
import { join } from "node:path";
import { create, toBinary } from "@bufbuild/protobuf";
import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { encodeEnvelope } from "@connectrpc/connect/protocol";
import { status } from "@grpc/grpc-js";
import { dial, listen } from "../runtime/unix-socket.ts";
import { call, handle, openClient, openStream, pathOf, serve } from "../standin/grpc.ts";
import { eventually } from "../testing/eventually.ts";
import { afterTest, scratchDirectory } from "../testing/fixtures.ts";
import { openChannel } from "./client.ts";
import { DevicePlugin } from "./gen/deviceplugin/v1beta1_pb.ts";
import { connectionSignal, GrpcServer, streamSignal } from "./server.ts";

const { allocate, listAndWatch, preStartContainer } = DevicePlugin.method;
const AWKWARD = " 100% fünf\n💥 ";
const listOf = (ID) => ({ devices: [{ ID }] });
const encode = (schema, message) => encodeEnvelope(0, toBinary(schema, create(schema, message)));
const OK_HEADERS = { ":status": 200, "content-type": "application/grpc" };
const socketPath = () => join(scratchDirectory(), "rpc.sock");

describe("the server", () => {
  async function serving(handlers) {
    const server = new GrpcServer((router) => router.service(DevicePlugin, handlers));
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
    [new ConnectError(AWKWARD, Code.NotFound), status.NOT_FOUND, AWKWARD],
    [new Error("half \ud83d"), status.UNKNOWN, "half \ufffd"],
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
        throw new ConnectError("enough", Code.Aborted);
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
      async *listAndWatch(_, context) {
        ended = streamSignal(context);
        yield listOf("a");
        await once(ended, "abort");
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
      allocate(_, context) {
        asked.resolve(connectionSignal(context));
        return answer.promise;
      },
      preStartContainer: () => ({}),
    });
    const channel = await openChannel(path);
    const lost = createClient(DevicePlugin, channel.transport)
      .allocate({})
      .catch(({ rawMessage }) => rawMessage);
    const connection = await asked.promise;
    channel.close();
    expect(await lost).toBe("the connection was lost");
    await eventually(() => expect(connection.aborted).toBe(true));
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
    return { ...channel, client: createClient(DevicePlugin, channel.transport) };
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
    const listener = await listen(socketPath(), (socket) =>
      createServer()
        .on("stream", (stream) => onStream(stream.on("error", () => {}).resume(), socket))
        .emit("connection", socket),
    );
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
    const reply = await channel.client.allocate({ containerRequests: [{}] });
    expect(reply.containerResponses[0].envs.A.length).toBe(1_000_000);
    const failureOf = (method) =>
      channel.client[method.localName]({}).catch(({ code, rawMessage }) => ({ code, rawMessage }));
    expect(await failureOf(allocate)).toEqual({ code: Code.AlreadyExists, rawMessage: AWKWARD });
    expect((await failureOf(preStartContainer)).code).toBe(Code.Unimplemented);
  });

  test("a slow reader gets every reply that came before the stream's error", async () => {
    const channel = await streaming(async (stream) => {
      for (const id of ["a", "b", "c"]) await new Promise((resolve) => stream.write(listOf(id), resolve));
      stream.emit("error", { code: status.ABORTED, details: "enough" });
    });
    const ids = [];
    const reading = async () => {
      for await (const reply of channel.client.listAndWatch({})) {
        ids.push(reply.devices[0].ID);
        for (let round = 0; round < 5; round++) await channel.ping();
      }
    };
    expect(await reading().catch(({ code }) => code)).toBe(Code.Aborted);
    expect(ids).toEqual(["a", "b", "c"]);
  });

  test.each([
    ["closed the connection", (session) => session.close()],
    ["died", (_, socket) => socket.destroy()],
  ])("a slow reader gets every reply of a call that ended before the server %s", async (_, leave) => {
    const channel = await toBareHttp2(async (stream, socket) => {
      const { session } = stream;
      stream.respond(OK_HEADERS, { waitForTrailers: true });
      for (const id of ["a", "b", "c"]) {
        await new Promise((resolve) => stream.write(encode(listAndWatch.output, listOf(id)), resolve));
      }
      stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
      stream.on("close", () => setImmediate(leave, session, socket)).end();
    });
    const ids = [];
    for await (const reply of channel.client.listAndWatch({})) {
      ids.push(reply.devices[0].ID);
      await channel.closing;
    }
    expect(ids).toEqual(["a", "b", "c"]);
  });

  test("after a graceful GOAWAY an open call finishes, no new one starts, and the connection then closes", async () => {
    const calls = [];
    const channel = await toBareHttp2((stream, socket) => {
      calls.push({ stream, socket });
      stream.respond(OK_HEADERS, { waitForTrailers: true });
      stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
      stream.write(encode(listAndWatch.output, listOf("a")));
      stream.session.goaway();
    });
    const ids = [];
    for await (const { devices } of channel.client.listAndWatch({})) {
      if (ids.push(devices[0].ID) > 1) continue;
      await channel.closing;
      expect((await channel.client.allocate({}).catch((error) => error)).code).toBe(Code.Unavailable);
      await channel.ping();
      calls[0].stream.end(encode(listAndWatch.output, listOf("b")));
    }
    expect([ids, calls.length, channel.gotGoaway()]).toEqual([["a", "b"], 1, true]);
    await eventually(() => expect(calls[0].socket.destroyed).toBe(true));
  });

  test("leaving a stream cancels it, and the channel goes on", async () => {
    let cancelled = 0;
    const channel = await streaming((stream) => stream.on("cancelled", () => cancelled++).write(listOf("a")));
    for (const expected of [1, 2]) {
      for await (const _ of channel.client.listAndWatch({})) break;
      await eventually(() => expect(cancelled).toBe(expected));
    }
  });

  test("a call that gets no answer ends by its limit, its signal or its channel", async () => {
    const channel = await toBareHttp2(() => {});
    const failureOf = (options) => channel.client.allocate({}, options).catch(({ rawMessage }) => rawMessage);
    expect(await failureOf({ timeoutMs: 1 })).toBe("the operation timed out");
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
      stream.respond(OK_HEADERS, { waitForTrailers: true });
      stream.on("wantTrailers", () => stream.sendTrailers(trailers)).end(Buffer.from(body));
    };
  const page = (code) => (stream) => {
    stream.respond({ ":status": code });
    stream.end("<html>");
  };

  test.each([
    ["a page that is not found", page(404), "Unimplemented", "HTTP 404"],
    ["a proxy's error", page(502), "Unavailable", "HTTP 502"],
    ["a reset", (stream) => stream.close(7), "Internal", "REFUSED_STREAM"],
    ["no status", replying([0, 0, 0, 0, 0], { other: "x" }), "Internal", "missing status"],
    [
      "a status that is no number",
      replying([], { "grpc-status": "x", "grpc-message": "5%" }),
      "Internal",
      "invalid grpc-status",
    ],
    ["no reply", replying([]), "Unimplemented", "missing output"],
    ["two replies", replying(Array(10).fill(0)), "Unimplemented", "extra output"],
    ["half a reply", replying([0, 0, 0, 0, 9, 1]), "Internal", "incomplete envelope"],
    ["a reply that is no protobuf", replying([0, 0, 0, 0, 2, 255, 255]), "Internal", "parse binary"],
    ["a reply that claims 2 GiB", replying([0, 127, 255, 255, 255]), "ResourceExhausted", "larger than"],
  ])("%s is an error", async (_, onStream, status, words) => {
    const channel = await toBareHttp2(onStream);
    const error = await channel.client.allocate({}).catch((error) => error);
    expect([Code[error.code], error.rawMessage]).toEqual([status, expect.stringContaining(words)]);
  });
});
