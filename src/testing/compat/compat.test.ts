import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import schema from "../../../docs/config.schema.json";
import { compile } from "../../../scripts/compile.ts";
import { eventually } from "../eventually.ts";
import { differences } from "./differences.ts";
import { configKeysOf } from "./interfaces.ts";
import { CHECKOUT, releases } from "./releases.ts";
import { afterReboot, commandLine, firstStart, vendorModes } from "./runs.ts";

/** Below the tests' own limit, so that a failure lists the differences. */
const LIMIT_MS = 15_000;

/** Wrong results that have been corrected since their release. Each matches a golden's name and one of its differences. */
const CORRECTED = [
  // `status` left out the holders that kubelet's pod list lacks, such as init containers.
  /^after-reboot\/online: outputs > status --json > .* > holders: was \[\], is \[\{"id"/,
  // Any user could read a claim's CDI spec, and with it the resource's `env`.
  /: cdi > k8s\.\S+ > mode: was "644", is "600"$/,
  // An import carried the vendor's default port and log format, which overrode those of the node's other files.
  /import generic-device-plugin .* > output > (listen: was ":8080"|log > format: was "json"), is absent$/,
  // A container path that the config spells out was stored too, although it cannot change.
  /stored > resources\/example\.com\/modem\/hardware\.json: was .*, is absent$/,
];

// Compiled, as the releases were. The tests start it some forty times, so that is also quicker than the source.
let directory: string;
beforeAll(() => {
  directory = mkdtempSync("/tmp/dpd-");
  return compile(join(CHECKOUT, "src/main.ts"), join(directory, "devplugd"));
});
afterAll(() => rmSync(directory, { recursive: true, force: true }));

describe.each(releases().map(({ version, folder }) => [version, folder]))("as in release %s", (_, release) => {
  async function observe(name, look) {
    const recorded = await Bun.file(join(release, `golden/${name}.json`)).json();
    await eventually(async () => {
      const found = differences(recorded, await look()).filter(
        (one) => !CORRECTED.some((pattern) => pattern.test(`${name}: ${one}`)),
      );
      if (found.length > 0) throw new Error(`golden/${name}.json no longer holds:\n${found.join("\n")}`);
    }, LIMIT_MS);
  }
  const run = () => ({ executable: join(directory, "devplugd"), release, observe });

  test("the config takes every key, type and value", async () => {
    const recorded = await Bun.file(join(release, "golden/config-keys.json")).json();
    expect(differences(recorded, configKeysOf(schema))).toEqual([]);
  });
  test("commands take the same flags and print the same data", () => commandLine(run()));
  test("vendor modes offer the same devices", () => vendorModes(run()));
  test("a first start gives the same devices, replies, slices, files and reports", () => firstStart(run()));
  test("the files that it stored open whole, and give the same devices, links and replies", () => afterReboot(run()));
});

test.each([
  ["a new key", { a: { b: 1 } }, { a: { b: 1, c: 2 }, d: 3 }, []],
  ["a new key in a list's item", { a: [{ b: 1 }] }, { a: [{ b: 1, c: 2 }] }, []],
  ["a removed key", { a: { b: true } }, { a: {} }, ["a > b: was true, is absent"]],
  ["another type", { a: 1, b: [] }, { a: "1", b: {} }, ['a: was 1, is "1"', "b: was [], is {}"]],
  ["a longer list", { a: [] }, { a: [1] }, ["a: was [], is [1]"]],
  ["more in an Allocate reply", { replies: {} }, { replies: { envs: 1 } }, ["replies > envs: was absent, is 1"]],
])("the comparison judges %s", (_, recorded, today, expected) => {
  expect(differences(recorded, today)).toEqual(expected);
});
