import { expect, test } from "bun:test";
import { mkdirSync, symlinkSync } from "node:fs";
import { parse, parseAllDocuments, stringify } from "yaml";
import { selects } from "../../cluster/objects.ts";
import { cli, configFile, scratchDirectory, write } from "../../testing/fixtures.ts";
import { chooseConfig, configNamesIn } from "./config-choice.ts";

const LABEL = "nvidia.com/device-plugin.config";
const sliced = (replicas) => `version: v1\nsharing: {timeSlicing: {resources: [{name: gpu, replicas: ${replicas}}]}}\n`;
const imported = (value, ...args) =>
  cli("import", "nvidia-device-plugin", "--config-file", configFile(stringify(value)), ...args);

/** The replicas that the printed offers give a node with each of these label values. */
function replicasFor({ stdout }, values, labels = {}) {
  const offers = parseAllDocuments(stdout).map((document) => document.toJS());
  return values.map((value) =>
    offers
      .filter((offer) => selects(offer, { ...labels, ...(value !== undefined && { [LABEL]: value }) }))
      .map(({ spec }) => spec.resources[0].replicas ?? 1),
  );
}

test.each([
  [["a", "b"], "b", { defaultConfig: "a" }, "b"],
  [["a", "default"], "", { defaultConfig: "a" }, "a"],
  [["a", "default"], undefined, {}, "default"],
  [["a"], undefined, {}, "a"],
  [["a", "default"], undefined, { fallbacks: ["single", "empty", "named"] }, undefined],
])("of %j, the label %j with %j chooses %j", (names, value, choice, chosen) => {
  expect(chooseConfig(names, value, { label: LABEL, fallbacks: ["named", "single"], ...choice })).toBe(chosen);
});

test.each([
  [["default"], "typo", {}, `the label ${LABEL} is "typo", but the configs are default`],
  [["default"], undefined, { defaultConfig: "typo" }, 'the default config is "typo"'],
  [["a", "b"], undefined, {}, "no fallback applies"],
  [[], undefined, { fallbacks: ["empty"] }, "there is no config"],
])("of %j, the label %j with %j is refused", (names, value, choice, message) => {
  expect(() => chooseConfig(names, value, { label: LABEL, fallbacks: ["named", "single"], ...choice })).toThrow(
    message,
  );
});

test("a mounted ConfigMap's own entries are no configs", () => {
  const directory = scratchDirectory();
  write(`${directory}/..2026/a`);
  mkdirSync(`${directory}/folder`);
  symlinkSync("..2026", `${directory}/..data`);
  symlinkSync("..data/a", `${directory}/a`);
  expect(configNamesIn(directory)).toEqual(["a"]);
});

test.each([
  [{ kind: "ConfigMap", data: { any: `${sliced(4)}flags: {migStrategy: mixed}` } }],
  [{ migStrategy: "mixed", image: { tag: "" }, config: { map: { any: `${sliced(4)}flags: {migStrategy: none}` } } }],
])("the one config in %j is imported as a node's config", async (wrapper) => {
  const { stdout, stderr } = await imported(wrapper);
  expect(parse(stdout).resources).toMatchObject([{ replicas: 4, nvidia: { mig: "mixed" } }]);
  expect(stderr).toBe("");
});

test("several configs become DeviceOffers, of which each node gets one", async () => {
  const values = {
    nodeSelector: { gpu: "yes" },
    config: { default: "Two_2", map: { Two_2: sliced(2), 4: sliced(4) } },
  };
  const result = await imported(values);
  expect(replicasFor(result, ["Two_2", "4", "", undefined], { gpu: "yes" })).toEqual([[2], [4], [2], [2]]);
  expect(replicasFor(result, ["4", undefined])).toEqual([[], []]);
  expect(result.stderr).toContain("each becomes a DeviceOffer: 4, Two_2");
  expect(result.stdout).toContain('gpu: "yes"');
});

test("the fallbacks decide what a node without the label gets", async () => {
  const configMap = { kind: "ConfigMap", data: { a: sliced(2), b: sliced(3) } };
  const none = await imported(configMap);
  expect(replicasFor(none, ["a", undefined])).toEqual([[2], []]);
  expect(none.stderr).toContain(`a node without the label ${LABEL} gets no GPU resource`);
  expect(replicasFor(await imported(configMap, "--fallback-strategies=empty"), [undefined])).toEqual([[1]]);
});

test("what an offer may not set is left out, and named for the nodes' own config", async () => {
  const mps = "sharing: {mps: {resources: [{name: gpu, replicas: 2}]}}";
  const { stdout, stderr } = await imported(
    { nvidiaDriverRoot: "/run/nvidia/driver", config: { map: { mps } } },
    "--device-offers",
  );
  expect(stdout).not.toContain("driverRoot");
  expect(stderr).toContain('set cluster.nvidia.driverRoot to "/run/nvidia/driver"');
  expect(stderr).toContain('set cluster.allowMounts to ["/run/nvidia/mps"]');
});

test.each([
  [{ config: { name: "theirs" } }, "config.name puts the configs in theirs"],
  [{ config: { name: "theirs", map: {} } }, "config.name puts the configs in theirs"],
  [{ config: { default: "c", map: { a: "" } } }, 'the default config is "c"'],
  [{ kind: "DaemonSet" }, "it is a DaemonSet"],
  [{ kind: "ConfigMap" }, "the ConfigMap has no data"],
  [{ devicePlugin: { config: { name: "a" } } }, "the GPU Operator's values"],
  [{ data: { a: sliced(2), b: sliced(1) } }, "[b]:2:"],
  [{ config: { default: "c", map: { a: "", b: "" } } }, 'the default config is "c"'],
])("%j is not imported", async (wrapper, message) => {
  expect(await imported(wrapper)).toMatchObject({ status: 2, stdout: "", stderr: expect.stringContaining(message) });
});

test("a second ConfigMap in the file is not dropped in silence", async () => {
  const text = stringify({ kind: "ConfigMap", data: { a: sliced(2) } });
  const result = await cli("import", "nvidia-device-plugin", "--config-file", configFile(`${text}---\n${text}`));
  expect(result).toMatchObject({ status: 2, stderr: expect.stringContaining("several YAML documents") });
});
