import { describe, expect, test } from "bun:test";
import { createSocket } from "node:dgram";
import { systemClock } from "../../../runtime/clock.ts";
import { bytesOf, DEFAULT_LOGIN, LOGIN, startCameras } from "../../../testing/camera-fixtures.ts";
import { DIALECTS, probeMatches } from "../../../testing/camera-messages.ts";
import { eventually } from "../../../testing/eventually.ts";
import { FakeClock } from "../../../testing/fake-clock.ts";
import { afterTest } from "../../../testing/fixtures.ts";
import { openHandler } from "../open-handler.ts";
import { parseOnvifDetails } from "./details.ts";
import { onvifSearch } from "./onvif.ts";
import { probe } from "./probe.ts";
import { probeTargets } from "./targets.ts";

const NEVER = new AbortController().signal;

const idsOf = ({ xaddrs, identity }) => xaddrs.map((xaddr) => `${xaddr}-${identity.uuid}`);

/** One real search, by unicast. Each takes the probe's second, so a test brings many cameras to it. */
async function search(cameras, details = {}, properties = {}, previous = undefined, allDevices = false) {
  const onvif = { interfaces: [], addresses: cameras.map(({ probeAddress }) => probeAddress), allDevices };
  const request = { name: "onvif", details: JSON.stringify(details), properties: bytesOf(properties), previous };
  const discovery = openHandler({ clock: systemClock, settings: () => ({ onvif }) }, request, () => {});
  afterTest(() => discovery.close());
  const findings = await discovery.scan();
  return { ...findings, ids: findings.devices.map(({ id }) => id).sort() };
}

test("cameras that differ as real ones do are all found, with Akri's IDs and properties", async () => {
  let lost = 0;
  const cameras = await startCameras(
    ...Object.keys(DIALECTS).map((dialect) => ({ dialect })),
    { login: LOGIN, clockErrorMs: -25 * 365 * 86_400_000 },
    { login: LOGIN, clockErrorMs: 3_600_000, dialect: "indented" },
    { login: LOGIN, withoutUtc: true },
    { address: "::1", login: LOGIN },
    { delayMs: 300 },
    { spoil: (datagram) => (lost++ === 0 ? undefined : datagram) },
    { announce: (served) => [served[0].replace("http", "https"), "nonsense", ...served] },
  );
  const { devices, ids, shared, warnings } = await search(cameras, {}, DEFAULT_LOGIN);
  expect({ ids, shared, warnings }).toEqual({ ids: cameras.flatMap(idsOf).sort(), shared: true, warnings: [] });
  for (const { xaddrs, identity } of cameras) {
    expect(devices).toContainEqual({
      id: `${xaddrs[0]}-${identity.uuid}`,
      properties: {
        ONVIF_DEVICE_SERVICE_URL: xaddrs[0],
        ONVIF_DEVICE_UUID: identity.uuid,
        ONVIF_DEVICE_IP_ADDRESS: identity.ip,
        ONVIF_DEVICE_MAC_ADDRESS: identity.mac,
      },
      mounts: [],
      nodes: [],
    });
  }
});

test("a camera that declares only tds:Device is found with allDevices, beside the others", async () => {
  const cameras = await startCameras({}, { isPlainDevice: true });
  const found = await Promise.all([false, true].map((allDevices) => search(cameras, {}, {}, undefined, allDevices)));
  expect(found.map(({ ids }) => ids)).toEqual([idsOf(cameras[0]), cameras.flatMap(idsOf).sort()]);
});

test("a camera that is broken, hostile or hanging affects no other, and is named with the cause", async () => {
  const [bystander, gone] = await startCameras({ number: 99 }, { number: 98 });
  const laughs = `<!DOCTYPE e [<!ENTITY a "aaaaaaaa"><!ENTITY b "&a;&a;&a;&a;">]>`;
  const endless = () => new ReadableStream({ pull: (stream) => stream.enqueue(new Uint8Array(65_536).fill(32)) });
  const trickle = () => new ReadableStream({ start: (stream) => stream.enqueue("<") });
  const failures = [
    [{ spoil: (xml) => xml.slice(0, 400) }, "not well-formed XML"],
    [{ spoil: (xml) => xml.replace("Streaming", "&b;") }, "not well-formed XML"],
    [{ spoil: (xml) => xml.replace("?>", `?>${laughs}`).replace("Streaming", "&b;") }, "has a DOCTYPE"],
    [{ spoil: (xml) => xml.replace("CA3E", "\n") }, "no usable EndpointReference"],
    [{ hangsOn: "GetSystemDateAndTime" }, "no reply within 1 s"],
    [{ intercept: () => new Response(trickle()) }, "no reply within 1 s"],
    [{ intercept: () => new Response(endless()) }, "exceeds 64 KiB"],
    [{ intercept: () => Response.redirect(bystander.xaddrs[0], 307) }, "HTTP status 307"],
    [{ intercept: () => new Response("<b/>".repeat(5000)) }, "more than 4000 tags"],
    [{ intercept: () => new Response("<html/>") }, "not a SOAP message"],
    [{ announce: () => bystander.xaddrs }, "is a local address, and not the one that answered"],
    [{ announce: ([url]) => [url.replace("//", "//admin:hunter2@")] }, "not a plain http or https URL"],
    [{ number: 98, announce: () => gone.xaddrs }, "ECONNREFUSED"],
    [{ announce: ([url]) => Array.from({ length: 129 }, (_, n) => url + n) }, "more than 128 XAddrs"],
    [{ announce: () => [] }, "it has no XAddr"],
  ];
  const cameras = await startCameras(...failures.map(([options]) => options), {}, { hangsOn: "GetNetworkInterfaces" });
  const absent = { probeAddress: gone.probeAddress };
  gone.stop();

  const { ids, warnings } = await search([absent, ...cameras]);
  expect(ids).toEqual(cameras.slice(failures.length).flatMap(idsOf).sort());
  const warningsOf = ({ identity }) => warnings.filter((warning) => warning.includes(`${identity.ip} `));
  expect(cameras.map(warningsOf)).toEqual([
    ...failures.map(([, cause]) => [expect.stringContaining(cause)]),
    [],
    [expect.stringContaining("does not tell its addresses: no reply within 1 s")],
  ]);
  expect(warnings).toHaveLength(failures.length + 1);
  expect(warnings.join()).not.toContain("hunter2");
  expect(bystander.requests).toEqual([]);
});

test("each of the four filters selects cameras", async () => {
  const yard = "onvif://www.onvif.org/location/Yard";
  const cameras = await startCameras({ scopes: [yard] }, {}, { login: LOGIN });
  const [one, two, locked] = cameras;
  const cases = [
    [{ ipAddresses: { items: [two.identity.ip] } }, [two]],
    [{ ipAddresses: { action: "Exclude", items: [] } }, cameras],
    [{ macAddresses: { action: "Exclude", items: [one.identity.mac.toLowerCase()] } }, [two]],
    [{ uuids: { action: "Include", items: [locked.identity.uuid.toUpperCase()] } }, [locked]],
    [{ uuids: { items: [] } }, []],
    [{ scopes: { items: [yard, "other"] } }, [one]],
    [{ scopes: { action: "Exclude", items: [yard] } }, [two, locked]],
    [{ scopes: { items: [yard.toLowerCase()] } }, []],
  ];
  const results = await Promise.all(cases.map(([details]) => search(cameras, details)));
  expect(results.map(({ ids }) => ids)).toEqual(cases.map(([, expected]) => expected.flatMap(idsOf)));
});

test("a wrong password is reported without being quoted, and removes no known camera", async () => {
  const [known, fresh] = await startCameras({ login: LOGIN }, { login: LOGIN });
  const properties = { ONVIF_DEVICE_UUID: known.identity.uuid, ONVIF_DEVICE_MAC_ADDRESS: known.identity.mac };
  const previous = { devices: [{ id: idsOf(known)[0], properties }] };
  const details = { macAddresses: { items: [known.identity.mac, fresh.identity.mac] } };
  const wrong = { username_default: "intruder", password_default: "letmein" };
  const findings = await search([known, fresh], details, wrong, previous);
  expect(findings.devices).toMatchObject(previous.devices);
  expect(findings.warnings).toEqual(
    [known, fresh].map(
      ({ identity: { uuid, ip } }) =>
        `camera ${uuid} at ${ip} refuses to tell its addresses when asked with its credentials: the reply has HTTP status 400`,
    ),
  );
  expect(JSON.stringify(findings)).not.toMatch(/intruder|letmein/);
  expect(JSON.stringify(fresh.requests)).not.toContain("letmein");
});

describe("the probe", () => {
  test("goes to each subnet of each chosen interface, or else where the routing table says", () => {
    const v4 = (address) => ({ family: "IPv4", address, cidr: `${address}/24` });
    const cam0 = [v4("10.0.0.1"), v4("10.0.0.2"), v4("10.0.1.1"), { family: "IPv6" }];
    const list = () => ({ eth0: [v4("192.0.2.1")], cam0 });
    const group = { address: "239.255.255.250", port: 3702 };
    expect(probeTargets({ interfaces: ["cam*", "cam0", "wlan0"], addresses: ["2001:db8::7"] }, list)).toEqual({
      targets: [
        { address: "2001:db8::7", port: 3702, label: "2001:db8::7" },
        { ...group, label: "on cam0", from: "10.0.0.1" },
        { ...group, label: "on cam0", from: "10.0.1.1" },
      ],
      warnings: ["cannot probe on wlan0: no such interface is up and has an IPv4 address"],
    });
    expect(probeTargets(undefined, list).targets).toEqual([{ ...group, label: "on the default interface" }]);
  });

  test("that cannot be sent anywhere fails the search, so that it removes nothing", async () => {
    const options = { clock: systemClock, details: parseOnvifDetails(""), properties: new Map() };
    const searchOnce = onvifSearch({ ...options, settings: () => ({ interfaces: ["absent0"] }) });
    await expect(searchOnce(new Map(), NEVER)).rejects.toThrow("cannot probe on absent0");
    const unbound = { address: "127.0.0.1", port: 9, from: "203.0.113.99", label: "on gone0" };
    expect(await probe([unbound], 1000, systemClock, NEVER)).toEqual({
      answers: [],
      warnings: ["cannot probe on gone0: address not available"],
      sent: false,
    });
  });

  test("still finds cameras during a flood from one sender", async () => {
    const [camera] = await startCameras({ delayMs: 200 });
    const flooder = createSocket("udp4");
    afterTest(() => flooder.close());
    flooder.on("error", () => {});
    flooder.on("message", async (_, { port, address }) => {
      const padded = probeMatches(DIALECTS.gsoap, []).padEnd(30_000);
      for (let turn = 0; turn < 10; turn++) await new Promise((sent) => flooder.send(padded, port, address, sent));
    });
    await new Promise((bound) => flooder.bind(0, "127.0.0.1", bound));
    const { ids, warnings } = await search([{ probeAddress: `127.0.0.1:${flooder.address().port}` }, camera]);
    expect([ids, warnings]).toEqual([idsOf(camera), ["127.0.0.1 floods the probe with answers; the rest are ignored"]]);
  });

  test("ends as soon as its Configuration does, and leaves no timer", async () => {
    const [camera] = await startCameras({});
    const [clock, closing] = [new FakeClock(), new AbortController()];
    const { targets } = probeTargets({ interfaces: [], addresses: [camera.probeAddress] });
    const probing = probe(targets, 60_000, clock, closing.signal);
    await eventually(() => expect(clock.pending).toBe(1));
    closing.abort();
    await expect(probing).rejects.toThrow("aborted");
    expect(clock.pending).toBe(0);
  });
});
