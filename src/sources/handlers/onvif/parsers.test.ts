import { describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { parseProbeAddress } from "../../../model/probe-address.ts";
import { bytesOf } from "../../../testing/camera-fixtures.ts";
import { DIALECTS, dateAndTime, networkInterfaces, probeMatches } from "../../../testing/camera-messages.ts";
import { damaged } from "../../../testing/damaged.ts";
import { readCredentials } from "./credentials.ts";
import { parseOnvifDetails } from "./details.ts";
import { passwordDigest, readAddresses, readTime, requestMessage } from "./device-messages.ts";
import { parseProbeMatches } from "./probe-messages.ts";
import { readBody, select } from "./soap.ts";

const holds = (...args) => fc.assert(fc.property(...args), { seed: 7 });
const dialect = fc.constantFrom(...Object.values(DIALECTS));
const words = fc.uniqueArray(fc.stringMatching(/^[!-~äß日]{1,30}$/), { maxLength: 5 });
const responseIn = (xml) => select(readBody(Buffer.from(xml)), "*")[0];

describe("ProbeMatches", () => {
  const match = fc.record({ uuid: fc.uuid(), scopes: words, xaddrs: words });

  test("are read as written, in every dialect", () => {
    holds(dialect, fc.array(match), fc.constantFrom("urn:uuid:", "uuid:", "urn:", ""), (style, matches, prefix) => {
      const written = matches.map((one) => ({ ...one, reference: prefix + one.uuid.toUpperCase() }));
      expect(parseProbeMatches(Buffer.from(probeMatches(style, written)))).toEqual(matches);
    });
  });

  test("when damaged give clean matches, or an error that quotes nothing", () => {
    const sound = probeMatches(DIALECTS.gsoap, [{ reference: "uuid:a", scopes: ["b"], xaddrs: ["http://c/"] }]);
    holds(damaged(Buffer.from(sound)), (datagram) => {
      let outcome: string;
      try {
        outcome = parseProbeMatches(datagram).reduce((text, { uuid }) => text + uuid, "found:");
      } catch (error) {
        outcome = error.message;
      }
      expect(outcome).toMatch(/^(found:[!-~]*|the reply (is not (well-formed XML|a SOAP message)|has no usable \w+))$/);
    });
  });

  test("that nest without end are refused", () => {
    expect(() => parseProbeMatches(Buffer.from("<a>".repeat(40_000)))).toThrow("more than 4000 tags");
  });
});

describe("the device service's replies", () => {
  test("give the time in UTC, if they have it", () => {
    holds(dialect, fc.integer({ min: 0, max: 2 ** 32 }), fc.boolean(), (style, seconds, utc) => {
      expect(readTime(responseIn(dateAndTime(style, seconds * 1000, utc)))).toBe(utc ? seconds * 1000 : undefined);
    });
  });

  test("never give a time that cannot be written into a token", () => {
    const sound = dateAndTime(DIALECTS.gsoap, 0);
    holds(fc.oneof(fc.stringMatching(/^[\w.+-]*$/), fc.bigInt()), (year) => {
      const time = readTime(responseIn(sound.replaceAll("1970", year)));
      expect(new Date(time ?? 0).toISOString()).toEndWith("Z");
    });
  });

  test("give the addresses, and nothing that is not one", () => {
    const mac = fc.stringMatching(/^[0-9a-fA-F]{2}([:-][0-9a-fA-F]{2}){5}$/);
    const source = fc.constantFrom("Manual", "FromDHCP", "LinkLocal");
    holds(dialect, fc.ipV4(), mac, source, fc.string(), (style, ip, mac, source, junk) => {
      expect(readAddresses(responseIn(networkInterfaces(style, { ip, mac, source })))).toEqual({ ip, mac });
      expect(readAddresses(responseIn(networkInterfaces(style, { ip: `${junk}$`, mac: `$${junk}` })))).toEqual({});
    });
  });
});

describe("a UsernameToken", () => {
  test("has the digest of the example in ONVIF's programmer's guide", () => {
    const nonce = Buffer.from("LKqI6G/AikKCQrN0zqZFlg==", "base64");
    expect(passwordDigest(nonce, "2010-09-16T07:50:45Z", "userpassword")).toBe("tuOSpGlFlIXsozq4HFNeeGeFLEI=");
  });

  test("carries any name as text", () => {
    holds(fc.string(), (username) => {
      const message = requestMessage("GetNetworkInterfaces", { username, password: "", created: new Date(0) });
      const [name] = select(readBody(Buffer.from(message)).parent, "Header/Security/UsernameToken/Username");
      expect(name.text).toBe(username);
    });
  });
});

describe("credentials", () => {
  test("an invalid entry is skipped, and the others apply", () => {
    const { of } = readCredentials(
      bytesOf({ device_credential_list: '["m"]', m: '{"a": {"username": "me"}, "b": {}}' }),
    );
    expect([of("a"), of("b")]).toEqual([{ username: "me", password: "" }, undefined]);
  });

  const FORMS = [
    (id, { username, password }) => ({
      device_credential_list: '["inline"]',
      inline: JSON.stringify({ [id]: { username, password: Buffer.from(password).toBase64(), base64encoded: true } }),
    }),
    (id, { username, password }) => ({
      device_credential_ref_list: '["refs"]',
      refs: JSON.stringify({ [id]: { username_ref: "who", password_ref: "word" } }),
      who: username,
      word: password,
    }),
    (id, { username, password }) => ({
      [`username_${id.replaceAll("-", "_")}`]: username,
      [`password_${id.replaceAll("-", "_")}`]: password,
    }),
  ];
  const login = fc.record({ username: fc.string(), password: fc.string({ unit: "grapheme" }) });

  test("come from any form, and from the last of several", () => {
    const logins = fc.tuple(login, login, login);
    holds(fc.uuid(), fc.subarray([0, 1, 2], { minLength: 1 }), logins, (uuid, forms, logins) => {
      const properties = Object.assign({}, ...forms.map((form) => FORMS[form](uuid.toUpperCase(), logins[form])));
      const { of, warnings } = readCredentials(bytesOf(properties));
      expect([of(uuid), of("another"), warnings]).toEqual([logins[forms.at(-1)], undefined, []]);
    });
  });

  test("fall back on the default, and need no password", () => {
    const { of } = readCredentials(bytesOf({ username_default: "all", username_a_b: "own", password_a_b: "x" }));
    expect([of("a-b"), of("c")]).toEqual([
      { username: "own", password: "x" },
      { username: "all", password: "" },
    ]);
  });

  test.each([
    [{ device_credential_list: "hunter2" }, "device_credential_list must be a JSON list of property names"],
    [{ device_credential_list: '["hunter2"]' }, "device_credential_list names a property that is not there, as item 1"],
    [{ device_credential_list: '["a"]', a: '{"x": "hunter2"}' }, "a must be a JSON map from each UUID to its username"],
    [
      { device_credential_list: '["a"]', a: '{"x": {"username": "", "password": "hunter2!", "base64encoded": true}}' },
      "a has a password that is marked base64encoded, and is not",
    ],
    [{ device_credential_ref_list: '["a"]', a: '{"x": {"username_ref": "hunter2"}}' }, "a refers to a property that"],
  ])("that are invalid are named, not quoted, and do not affect others (%#)", (properties, message) => {
    const { of, warnings } = readCredentials(bytesOf({ ...properties, username_default: "all" }));
    expect([of("x").username, warnings]).toEqual(["all", [expect.stringContaining(message)]]);
    expect(warnings[0]).not.toContain("hunter2");
  });

  test("however damaged, are never quoted", () => {
    holds(damaged(Buffer.from('{"x": {"username": "hunter2", "password": "hunter2"}}')), (bytes) => {
      const { warnings } = readCredentials(bytesOf({ device_credential_list: '["a"]', a: bytes }));
      expect(warnings.join()).not.toContain("unter");
    });
  });
});

test("an address to probe is read with or without its port", () => {
  holds(fc.oneof(fc.ipV4(), fc.ipV6()), fc.integer({ min: 1, max: 65_535 }), (address, port) => {
    const host = address.includes(":") ? `[${address}]` : address;
    expect(parseProbeAddress(address)).toEqual({ address, port: 3702 });
    expect(parseProbeAddress(`${host}:${port}`)).toEqual({ address, port });
    expect(() => parseProbeAddress(`${host}:${port + 65_535}`)).toThrow("must be an IP address");
  });
});

describe("details", () => {
  test("may be empty, null or as Akri's chart writes them", () => {
    expect(parseOnvifDetails("")).toEqual({ discoveryTimeoutSeconds: 1, warnings: [] });
    const chart =
      "ipAddresses:\n  action: Exclude\n  items: []\nscopes: null\nuuids:\ndiscoveryTimeoutSeconds: 5\nx: y";
    expect(parseOnvifDetails(chart)).toEqual({
      ipAddresses: { action: "Exclude", items: [] },
      discoveryTimeoutSeconds: 5,
      warnings: ["discoveryDetails: x is ignored"],
    });
  });

  test.each([
    ["discoveryTimeoutSeconds: 0", "discoveryTimeoutSeconds must be a whole number from 1 to 60"],
    ["discoveryTimeoutSeconds: soon", "discoveryTimeoutSeconds must be a whole number from 1 to 60"],
    ["scopes: {action: Exclude}", "scopes.items is missing"],
    ["uuids: {action: Omit, items: []}", "uuids.action must be Include or Exclude"],
    ["macAddresses: all", "macAddresses must be keys and values"],
  ])("%j is refused", (details, message) => {
    expect(() => parseOnvifDetails(details)).toThrow(`discoveryDetails: ${message}`);
  });
});
