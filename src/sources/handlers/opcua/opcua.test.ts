import { describe, expect, test } from "bun:test";
import { once } from "node:events";
import { createServer } from "node:net";
import * as fc from "fast-check";
import { ApplicationType, BinaryStream, FindServersResponse, ServiceFault, StatusCodes } from "node-opcua";
import { systemClock } from "../../../runtime/clock.ts";
import { damaged } from "../../../testing/damaged.ts";
import { eventually } from "../../../testing/eventually.ts";
import { FakeClock } from "../../../testing/fake-clock.ts";
import { afterTest, scratchDirectory } from "../../../testing/fixtures.ts";
import { startOpcuaServer } from "../../../testing/opcua-server.ts";
import { openHandler } from "../open-handler.ts";
import { NULL, nodeId, string, uint32 } from "./binary.ts";
import { parseOpcuaDetails } from "./details.ts";
import { findServers } from "./find-servers.ts";
import { readMessages } from "./framing.ts";
import { opcuaSearch } from "./opcua.ts";
import { readFindServersResponse } from "./services.ts";

const NEVER = new AbortController().signal;
const SEEDED = { seed: 7 };

const detailsOf = (discoveryUrls, more) =>
  JSON.stringify({ opcuaDiscoveryMethod: { standard: { discoveryUrls } }, ...more });

/** By node-opcua's encoder, so that the reader is checked against another's idea of the format. */
function encode(response) {
  const stream = new BinaryStream(response.binaryStoreSize());
  response.encode(stream);
  return Buffer.concat([nodeId(response.schema.encodingDefaultBinary.value), stream.buffer]);
}

function chunk(kind, ...parts) {
  const content = Buffer.concat(parts);
  return Buffer.concat([Buffer.from(kind), uint32(content.length + 8), content]);
}

const message = (body, place = "F") => chunk(`MSG${place}`, Buffer.alloc(16), body);
const listing = (...servers) => encode(new FindServersResponse({ servers }));
const application = (text, discoveryUrls, applicationType = ApplicationType.Server) => ({
  applicationName: { text },
  applicationType,
  discoveryUrls,
});
const HANDSHAKE = [
  chunk("ACKF", Buffer.alloc(20)),
  chunk("OPNF", uint32(1), NULL, NULL, NULL, Buffer.alloc(8), nodeId(449), Buffer.alloc(48)),
];

/** Answers each request with the next reply. Null hangs up, and after the last it stays silent. */
async function scriptedServer(...replies) {
  const sockets = new Set();
  const server = createServer((socket) => {
    const left = [...replies];
    sockets.add(socket);
    socket.on("data", () => (left[0] === null ? socket.end() : left.length > 0 && socket.write(left.shift())));
    socket.on("error", () => {}).on("close", () => sockets.delete(socket));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  afterTest(() => server.close());
  return { url: `opc.tcp://127.0.0.1:${server.address().port}`, sockets, server };
}

async function search(urls, more, offered = []) {
  const resolve = async (host) => (host.endsWith(".invalid") ? [] : ["192.0.2.7"]);
  const searchOnce = opcuaSearch({ clock: systemClock, details: parseOpcuaDetails(detailsOf(urls, more)), resolve });
  const { answered, warnings } = await searchOnce(new Map(offered.map((id) => [id, {}])), NEVER);
  return { ids: [...answered].flatMap(([id, properties]) => (properties ? id : [])).sort(), warnings };
}

test("a real server is found under the URL that it advertises, and its channel is closed again", async () => {
  const server = await startOpcuaServer(scratchDirectory(), "Press");
  afterTest(() => server.shutdown(0));
  const id = `opc.tcp://127.0.0.1:${server.endpoints[0].port}/UA/Press`;
  const details = detailsOf([id.replace("UA/Press", ""), id], { applicationNames: { items: ["Press"] } });
  const discovery = openHandler({ clock: systemClock, settings: () => ({}) }, { name: "opcua", details }, () => {});
  afterTest(() => discovery.close());
  expect(await discovery.scan()).toEqual({
    devices: [{ id, properties: { OPCUA_DISCOVERY_URL: id }, mounts: [], nodes: [] }],
    shared: true,
    warnings: [],
  });
  await eventually(() => expect(server.currentChannelCount).toBe(0));
});

describe("of the applications that a discovery server lists", () => {
  const serving = async (...servers) => (await scriptedServer(...HANDSHAKE, message(listing(...servers)))).url;

  test("only servers count, each by its first opc.tcp URL, if the filter admits their exact name", async () => {
    const url = await serving(
      application("Press", ["https://press:443", "opc.tcp://press:4840/a", "opc.tcp://press:4841"]),
      application("press", ["opc.tcp://other:4840"]),
      application("Web", ["https://web:443"]),
      application("Sly", ["opc.tcp://sly:4840/\nX=1"]),
      application("LDS", ["opc.tcp://lds:4840"], ApplicationType.DiscoveryServer),
      application("Both", ["opc.tcp://both:4840"], ApplicationType.ClientAndServer),
    );
    expect(await search([url])).toEqual({
      ids: ["opc.tcp://other:4840", "opc.tcp://press:4840/a"],
      warnings: ["Web", "Sly"].map((name) => `${url} lists "${name}" without a usable opc.tcp URL`),
    });
    const filtered = async (action) => (await search([url], { applicationNames: { action, items: ["Press"] } })).ids;
    expect(await filtered("Include")).toEqual(["opc.tcp://press:4840/a"]);
    expect(await filtered("Exclude")).toEqual(["opc.tcp://other:4840"]);
  });

  test("one whose host does not resolve is named by the URL that was asked, unless it is known already", async () => {
    const advertised = "opc.tcp://plc.invalid:50000/UA/Sim";
    const url = await serving(application("Sim", [advertised]));
    expect((await search([url, `${url}/`])).ids).toEqual([`${url}/UA/Sim`]);
    expect((await search([`${url}/own`])).ids).toEqual([`${url}/own`]);
    expect((await search([url], {}, [advertised])).ids).toEqual([advertised]);
  });
});

test("a faulty server does not affect the others, and is named with the cause", async () => {
  const refusal = encode(new ServiceFault({ responseHeader: { serviceResult: StatusCodes.BadTooManyOperations } }));
  const crowd = Array.from({ length: 257 }, () => application("x", []));
  const failures = [
    [[Buffer.from("HTTP/1.1 400 Bad Request\r\n\r\n")], "the reply is not OPC UA"],
    [[null], "it closed the connection"],
    [[chunk("ERRF", uint32(0x80830000), string("no\nsuch"))], "it refuses with status 0x80830000: no\\u000asuch"],
    [[Buffer.concat(Array(257).fill(chunk("ACKC")))], "the reply has more than 256 chunks"],
    [[Buffer.concat([Buffer.from("ACKF"), NULL])], "the reply has a chunk of 4294967295 bytes"],
    [[message(listing())], "it sent MSG in place of ACK"],
    [[...HANDSHAKE, message(refusal)], "it refuses with status 0x80100000"],
    [[...HANDSHAKE, message(Buffer.concat([uint32(0x80b90000), NULL]), "A")], "it refuses with status 0x80B90000"],
    [[...HANDSHAKE, Buffer.concat(Array(20).fill(message(Buffer.alloc(60_000), "C")))], "the reply exceeds 1 MiB"],
    [[...HANDSHAKE, message(listing(...crowd))], "it lists 257 servers, and the limit is 256"],
  ];
  const faulty = await Promise.all(failures.map(([replies]) => scriptedServer(...replies)));
  const sound = await scriptedServer(...HANDSHAKE, message(listing(application("A", ["opc.tcp://a:1"]))));
  const gone = await scriptedServer();
  await once(gone.server.close(), "close");
  const { ids, warnings } = await search([...faulty.map(({ url }) => url), sound.url, gone.url]);
  expect(ids).toEqual(["opc.tcp://a:1"]);
  const expected = failures.map(([, cause], index) => `cannot ask ${faulty[index].url}: ${cause}`);
  expect(warnings.sort()).toEqual([...expected, `cannot ask ${gone.url}: connection refused`].sort());
  await eventually(() => expect(faulty.filter(({ sockets }) => sockets.size > 0)).toEqual([]));
});

test.each([
  ["the time is up", (clock) => clock.advance(5000), "no reply within 5 s"],
  ["the Configuration goes", (_, closing) => closing.abort(), /close/i],
])("a server that hangs is hung up on when %s", async (_, end, error) => {
  const { url, sockets } = await scriptedServer(HANDSHAKE[0]);
  const [clock, closing] = [new FakeClock(), new AbortController()];
  const outcome = findServers(url, clock, closing.signal).catch(({ message }) => message);
  await eventually(() => expect(sockets.size).toBe(1));
  end(clock, closing);
  expect(await outcome).toMatch(error);
  await eventually(() => expect([sockets.size, clock.pending]).toEqual([0, 0]));
});

describe("the reader", () => {
  const text = fc.option(fc.string({ unit: "grapheme" }));
  const servers = fc.array(
    fc.record({
      applicationUri: text,
      applicationName: fc.record({ locale: text, text }),
      applicationType: fc.nat(3),
      gatewayServerUri: text,
      discoveryUrls: fc.option(fc.array(fc.string())),
    }),
  );
  const diagnostics = { symbolicId: fc.nat(9), locale: fc.nat(9), additionalInfo: fc.string() };
  const inner = { innerStatusCode: fc.constant(StatusCodes.BadTimeout), innerDiagnosticInfo: fc.record(diagnostics) };
  const header = fc.record({
    serviceDiagnostics: fc.record({ ...diagnostics, ...inner }, { requiredKeys: [] }),
    stringTable: fc.array(fc.string()),
    additionalHeader: fc.constantFrom(null, new ServiceFault({})),
  });
  const cut = (bytes, size) =>
    Array.from({ length: Math.ceil(bytes.length / size) }, (_, n) => bytes.subarray(n * size, (n + 1) * size));
  const read = async (pieces) =>
    (await Array.fromAsync(readMessages(pieces))).flatMap(({ body }) => readFindServersResponse(body));

  test("reads what node-opcua writes, however it is cut into chunks and packets", () => {
    const size = fc.integer({ min: 1, max: 300 });
    const reads = fc.asyncProperty(
      servers,
      header,
      size,
      size,
      async (servers, responseHeader, perChunk, perPacket) => {
        const body = encode(new FindServersResponse({ servers, responseHeader }));
        // Within the 256 chunks that the hello allows.
        const parts = cut(body, Math.max(perChunk, Math.ceil(body.length / 256)));
        const wire = Buffer.concat(parts.map((part, index) => message(part, index < parts.length - 1 ? "C" : "F")));
        expect(await read(cut(wire, perPacket))).toEqual(
          servers.map(({ applicationName, applicationType, discoveryUrls }) => ({
            name: applicationName.text ?? "",
            isServer: applicationType === ApplicationType.Server,
            discoveryUrls: discoveryUrls ?? [],
          })),
        );
      },
    );
    return fc.assert(reads, SEEDED);
  });

  test("throws its own error for a damaged message", () => {
    const sound = message(listing(application("A", ["opc.tcp://a:1"]), application("B", [])));
    const survives = fc.asyncProperty(damaged(sound), async (wire) => {
      const outcome = await read([wire]).then(
        () => "read",
        ({ message }) => message,
      );
      expect(outcome).toMatch(/^(read$|the reply |it refuses )/);
    });
    return fc.assert(survives, { ...SEEDED, numRuns: 2000 });
  });
});

describe("details", () => {
  test.each(["standard: {}", "standard:"])("%j asks this node's own discovery server", (standard) => {
    expect(parseOpcuaDetails(`opcuaDiscoveryMethod:\n  ${standard}`)).toEqual({
      opcuaDiscoveryMethod: { standard: { discoveryUrls: ["opc.tcp://localhost:4840/"] } },
      warnings: [],
    });
  });

  test.each([
    ["", "opcuaDiscoveryMethod is missing"],
    ["opcuaDiscoveryMethod: {scan: {}}", "opcuaDiscoveryMethod.standard is missing"],
    [detailsOf(["opc.tcp://a:1", "opc.tcp://plc/"]), "discoveryUrls.1 must be an opc.tcp URL with a port"],
    [detailsOf(["http://plc:4840/"]), "discoveryUrls.0 must be an opc.tcp URL"],
    [detailsOf(["opc.tcp://me:secret@plc:4840/"]), "no credentials"],
  ])("%j is refused", (details, message) => {
    expect(() => parseOpcuaDetails(details)).toThrow(message);
  });
});
