import { expect, test } from "bun:test";
import { join } from "node:path";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import * as fc from "fast-check";
import * as v from "valibot";
import { HandlerDevices } from "../../../model/discovered.ts";
import { DiscoverResponseSchema } from "../../../rpc/gen/discovery/v0_pb.ts";
import { StoredFile } from "../../../runtime/stored-file.ts";
import { discovered } from "../../../testing/akri-node.ts";
import { scratchDirectory, write } from "../../../testing/fixtures.ts";
import { checkEncodedList, parseDeviceList } from "./device-list.ts";
import { leakDetector } from "./leaks.ts";
import { addressOf, parseEndpoint, Registration } from "./registration.ts";
import { registrationsFile } from "./registry.ts";

const check = (property) => fc.assert(property, { seed: 1, numRuns: 300 });

function parseBytes(bytes) {
  checkEncodedList(bytes);
  return parseDeviceList(fromBinary(DiscoverResponseSchema, bytes));
}

function attempt(parse) {
  try {
    return parse();
  } catch (error) {
    return error;
  }
}

test.each([
  ["/var/lib/akri/udev.sock", "unix", "/var/lib/akri/udev.sock"],
  ["unix:///run/a.sock", "unix", "/run/a.sock"],
  ["http://10.1.2.3:10000", "network", { host: "10.1.2.3", port: 10000 }],
  ["http://[fd00::1]:80/", "network", { host: "fd00::1", port: 80 }],
  ["Handler.local:50051", "network", { host: "handler.local", port: 50051 }],
])("the endpoint %s is understood", (text, type, address) => {
  expect(addressOf(parseEndpoint(text, type))).toEqual(address);
});

test.each([
  "",
  "/a.sock",
  "https://a:1",
  "http://me:pass@a:1",
  "http://a:1/b",
  "http://a:0",
  "a:65536",
  "http://a:1?b",
])("%j is no network endpoint", (text) =>
  expect(() => parseEndpoint(text, "network")).toThrow("only a host and a port"),
);

test("an endpoint is refused, or comes out in a form that can be stored and read back", async () => {
  const pieces = fc.constantFrom(
    "http://",
    "unix:",
    "/",
    ":",
    "[",
    "]",
    "::1",
    "a",
    "80",
    ".",
    "@",
    " ",
    "\n",
    "é",
    "%41",
  );
  const texts = fc.oneof(fc.string({ unit: pieces, maxLength: 6 }), fc.webUrl(), fc.webAuthority({ withPort: true }));
  await check(
    fc.property(texts, fc.constantFrom("unix", "network"), (text, type) => {
      const endpoint = attempt(() => parseEndpoint(text, type));
      if (endpoint instanceof Error) expect(endpoint.message).toMatch(/^a (UDS|NETWORK) endpoint must be/);
      else expect(v.is(Registration, { name: "h", endpoint, shared: false })).toBe(true);
    }),
  );
});

test("a list is refused without being quoted, or comes out whole and fit for a container", async () => {
  const text = fc.oneof(
    { arbitrary: fc.constant("/MARK"), weight: 12 },
    fc.constantFrom("", "MARK", "/MARK=", "/MARK\0"),
  );
  const paths = { hostPath: text, containerPath: text };
  const few = (record) => fc.array(fc.record(record), { maxLength: 2 });
  const lists = few({
    id: text,
    properties: fc.dictionary(text, text, { maxKeys: 2 }),
    mounts: few({ ...paths, readOnly: fc.boolean() }),
    deviceSpecs: few({ ...paths, permissions: fc.constantFrom("", "r", "rwm", "MARK") }),
  });
  await check(
    fc.property(lists, (list) => {
      const devices = attempt(() =>
        parseBytes(toBinary(DiscoverResponseSchema, create(DiscoverResponseSchema, { devices: list }))),
      );
      if (devices instanceof Error)
        return void expect(devices.message).toMatch(/^its list is invalid: device \d [a-z ]+$/);
      expect(devices).toMatchObject(list.map(({ id, properties, mounts }) => ({ id, properties, mounts })));
      for (const { id, properties, mounts, nodes } of devices) {
        expect(id).not.toBe("");
        for (const [name, value] of Object.entries(properties)) expect(`${name}=${value}`).toMatch(/^[^=\0]+=[^\0]*$/);
        for (const one of [...mounts, ...nodes])
          expect(`${one.hostPath} ${one.containerPath}`).toMatch(/^\/[^\0]* \/[^\0]*$/);
        for (const { permissions } of nodes) expect(permissions).toMatch(/^[rwm]+$/);
      }
    }),
  );
});

test("a secret is noticed inside any field, as it is, in base64 or in a URL", async () => {
  const secrets = fc.string({ unit: "grapheme", minLength: 8 }).filter((text) => text === text.trim());
  const encodings = fc.constantFrom(String, encodeURIComponent, (text) => Buffer.from(text).toBase64());
  const places = fc.constantFrom(
    (id) => ({ id }),
    (text) => ({ properties: { A: text } }),
    (text) => ({ properties: { [text]: "" } }),
    (hostPath) => ({ mounts: [{ hostPath, containerPath: "/a" }] }),
  );
  await check(
    fc.property(secrets, encodings, places, fc.string(), (secret, encode, place, around) => {
      const leaks = leakDetector([Buffer.from(secret)]);
      expect(leaks(discovered("a", place(`${around}${encode(secret)}${around}`)))).toBe(true);
      expect(leaks(discovered("a"))).toBe(false);
    }),
  );
});

test.each([
  ["onvif", "http://cam/onvif/device", false],
  ["1234", "rtsp://me:1234@cam", true],
  ["1234\n", "1234", true],
  ["password123!", "rtsp://me:password123%21@cam", true],
  ['{"a":{"password":"b3BlbiBzZXNhbWU=","base64encoded":true}}', "is open sesame", true],
  ["", "", false],
  ['{"cam-0001":{"username":"me","password":"open sesame"}}', "is open sesame", true],
  ['{"cam-0001":{"username":"me","password":"open sesame"}}', "cam-0001", false],
])("the secret %j in %j is a leak: %p", (secret, text, isLeak) => {
  expect(leakDetector([Buffer.from(secret)])(discovered("a", { properties: { A: text } }))).toBe(isLeak);
});

test.each([
  // Each part is malformed too, so these are the messages only if the parts are counted before they are decoded.
  ["too many devices", "0a01ff".repeat(1001), "too many devices"],
  ["too many mounts", `0ab3ea01${"1a01ff".repeat(10_001)}`, "device 1 has more than 10000"],
  ["a device that is cut short", "0a020a7f", "device 1 is malformed"],
  ["a number for a device", "0801", "its list is malformed"],
])("a list with %s is refused", (_, hex, cause) => {
  expect(() => parseBytes(Buffer.from(hex, "hex"))).toThrow(cause);
});

test("fields that a later protocol may add are passed over", () => {
  expect(parseBytes(Buffer.from("10010a050a01614801", "hex"))).toEqual([discovered("a", { properties: {} })]);
});

test("format 1 of the stored registrations opens", async () => {
  const state = scratchDirectory();
  write(
    join(state, "handlers.json"),
    '{"version":1,"registrations":[{"name":"a","endpoint":"/a.sock","shared":false},{"name":"b","endpoint":"http://127.0.0.1:80","shared":true}]}\n',
  );
  expect((await registrationsFile(state).read()).content.registrations).toEqual([
    { name: "a", endpoint: "/a.sock", shared: false },
    { name: "b", endpoint: "http://127.0.0.1:80", shared: true },
  ]);
});

test("format 1 of a handler's stored list opens", async () => {
  const path = write(
    join(scratchDirectory(), "found.json"),
    `{"version":1,"shared":true,"devices":[{"id":"a","properties":{"URL":"u:a"},
    "mounts":[{"hostPath":"/srv","containerPath":"/data","readOnly":true}],
    "nodes":[{"hostPath":"/dev/null","containerPath":"/dev/a","permissions":"r"}]}]}`,
  );
  const mounts = [{ hostPath: "/srv", containerPath: "/data", readOnly: true }];
  const nodes = [{ hostPath: "/dev/null", containerPath: "/dev/a", permissions: "r" }];
  expect((await new StoredFile(path, HandlerDevices).read()).content).toEqual({
    shared: true,
    devices: [{ id: "a", properties: { URL: "u:a" }, mounts, nodes }],
  });
});
