import { expect, test } from "bun:test";
import { parseOnvifDetails } from "./onvif/details.ts";
import { parseOpcuaDetails } from "./opcua/details.ts";

const CLEAN = 'ipAddresses:\n  action: Exclude\n  items:\n    - "192.0.2.7"\ndiscoveryTimeoutSeconds: 2\n';

test.each([
  ["CRLF", CLEAN.replaceAll("\n", "\r\n")],
  ["CR", CLEAN.replaceAll("\n", "\r")],
  ["a byte order mark", `\ufeff${CLEAN}`],
  ["trailing spaces and tabs", CLEAN.replaceAll("\n", " \t\n")],
  ["every line indented", CLEAN.replace(/^/gm, "    ")],
  ["no-break spaces", CLEAN.replaceAll(" ", "\u00a0")],
  ["a code fence", `\`\`\`yaml\n${CLEAN}\`\`\`\n`],
  ["a quoted number", CLEAN.replace("Seconds: 2", 'Seconds: "2"')],
  ["a word in capitals", CLEAN.replace("Exclude", "EXCLUDE")],
])("details with %s read like the clean text", (_, text) => {
  expect(parseOnvifDetails(text)).toEqual({
    ipAddresses: { action: "Exclude", items: ["192.0.2.7"] },
    discoveryTimeoutSeconds: 2,
    warnings: [],
  });
});

test.each([
  [CLEAN.replace("ipAddresses", "ipAdresses"), "ipAdresses is ignored; did you mean ipAddresses?"],
  [CLEAN.replace("action", "Action"), "ipAddresses.Action is ignored; did you mean action?"],
  [CLEAN.replace('"192.0.2.7"', "“192.0.2.7”"), `ipAddresses.items.0: curly quotes are read as text; use " or '`],
])("a filter that would not do what it says gets a warning (%#)", (text, warning) => {
  expect(parseOnvifDetails(text).warnings).toEqual([`discoveryDetails: ${warning}`]);
});

test("details that can be read as they stand are not cleaned up, since Akri would not", () => {
  const { ipAddresses, warnings } = parseOnvifDetails("ipAddresses:\n  items:\n  - \u00a0a\n\u00a0other: 1\n");
  expect([ipAddresses.items, warnings]).toEqual([["\u00a0a"], ["discoveryDetails: \u00a0other is ignored"]]);
});

test("a refusal names tabs and curly quotes, and an empty action is not taken for the default", () => {
  expect(() => parseOnvifDetails(CLEAN.replace("  action", "\taction"))).toThrow(/Tabs .* at line 2/);
  expect(() => parseOnvifDetails(CLEAN.replace("Exclude", ""))).toThrow("action must be Include or Exclude");
  const pasted = "opcuaDiscoveryMethod:\n  standard:\n    discoveryUrls: [“opc.tcp://192.0.2.7:4840”]";
  expect(() => parseOpcuaDetails(pasted)).toThrow("curly quotes");
});
