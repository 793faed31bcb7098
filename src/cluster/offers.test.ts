import { describe, expect, test } from "bun:test";
import { mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { parseConfig } from "../config/config.ts";
import { recordLog, scratchDirectory, write } from "../testing/fixtures.ts";
import { selects } from "./objects.ts";
import { offerStoreIn, withStoredOffers } from "./offer-store.ts";
import { Offers } from "./offers.ts";

const NULL = { name: "example.com/null", paths: "/dev/null" };
const ZERO = { name: "example.com/zero", paths: "/dev/zero" };
const offer = (name, resources, { generation = 1, year = 2020, ...spec } = {}) => ({
  metadata: { name, uid: `uid-${name}`, generation, creationTimestamp: `${year}-01-01T00:00:00Z` },
  spec: { resources, ...spec },
});

function started(state = scratchDirectory(), settings = {}) {
  const { problems } = recordLog();
  const config = parseConfig([
    { file: "test", text: JSON.stringify({ cluster: {}, directories: { state }, ...settings }) },
  ]);
  const offers = new Offers(offerStoreIn({ state }), problems);
  const served = async (...all) => {
    if (all.length > 0) offers.update(all.flat(), {});
    const resources = await offers.resolve(config);
    await offers.save();
    return resources.map(({ name, paths }) => `${name} ${paths}`);
  };
  return { state, config, offers, served, messages: () => problems.list().map(({ message }) => message) };
}

test.each([
  [undefined, true],
  [{ matchLabels: { site: "shop" } }, true],
  [{ matchLabels: { site: "shop", tier: "1" } }, false],
  [{ matchExpressions: [{ key: "site", operator: "In", values: ["home", "shop"] }] }, true],
  [{ matchExpressions: [{ key: "tier", operator: "NotIn", values: ["1"] }] }, true],
  [{ matchExpressions: [{ key: "constructor", operator: "Exists" }] }, false],
  [{ matchExpressions: [{ key: "site", operator: "DoesNotExist" }] }, false],
  [{ matchExpressions: [{ key: "site", operator: "toString" }] }, false],
])("the selector %j takes a shop's node: %p", (nodeSelector, expected) => {
  expect(selects({ spec: { nodeSelector } }, { site: "shop" })).toBe(expected);
});

test("stored offers serve until the API server has answered, and only its answer removes one", async () => {
  const { state, served, config } = started();
  await served(offer("a", [NULL]));
  expect((await withStoredOffers(config)).resources).toMatchObject([{ name: NULL.name }]);
  const next = started(state);
  expect(await next.served()).toEqual(["example.com/null /dev/null"]);
  expect(await next.served([])).toEqual([]);
  expect(await started(state).served()).toEqual([]);
});

test("version 1 of offers.json opens", async () => {
  const { state, served } = started();
  write(
    `${state}/offers.json`,
    '{"version":1,"offers":[{"name":"a","uid":"1","createdAt":"","resources":[{"name":"a.b/c","paths":"/dev/null"}]}]}',
  );
  expect(await served()).toEqual(["a.b/c /dev/null"]);
});

test("a damaged file is reported, and replaced once the API server has answered", async () => {
  const { state, served, messages } = started();
  write(`${state}/offers.json`, "{");
  expect([await served(), messages()]).toEqual([[], [expect.stringContaining("damaged")]]);
  await served(offer("a", [NULL]));
  expect([JSON.parse(readFileSync(`${state}/offers.json`, "utf8")).offers.length, messages()]).toEqual([1, []]);
});

test("a bad edit leaves the last good version in use, also after a restart, and costs no other offer", async () => {
  const { state, served } = started();
  await served(offer("a", [NULL]));
  const bad = offer("a", [{ ...NULL, udev: "KERNEL" }], { generation: 2 });
  await served(bad);
  const next = started(state);
  expect(await next.served(bad, offer("b", [ZERO]), offer("c", "text"))).toEqual([
    "example.com/null /dev/null",
    "example.com/zero /dev/zero",
  ]);
  expect(next.messages()).toEqual([
    expect.stringMatching(/^DeviceOffer a: resources\[0\].udev.*last good version/),
    expect.stringMatching(/^DeviceOffer c.*not used$/),
  ]);
});

test("the node's own resource wins a clash, and else that of the older offer", async () => {
  const { served, messages } = started(undefined, { resources: [NULL] });
  expect(
    await served(offer("new", [{ ...ZERO, paths: "/dev/full" }], { year: 2021 }), offer("old", [NULL, ZERO])),
  ).toEqual(["example.com/zero /dev/zero"]);
  expect(messages()).toEqual([
    expect.stringContaining("this node's own config has it"),
    expect.stringContaining("DeviceOffer old has it"),
  ]);
});

test("a change of metadata, or of an offer for other nodes, is no change", () => {
  const { offers } = started();
  const own = offer("a", [NULL]);
  offers.update([own], {});
  const labelled = { ...own, metadata: { ...own.metadata, labels: { a: "b" }, resourceVersion: "9" } };
  expect(offers.update([labelled, offer("b", [ZERO], { nodeSelector: { matchLabels: { a: "b" } } })], {})).toBe(false);
});

describe("an offer may name", () => {
  const mount = (path) => ({ paths: "/dev/null", mounts: [path] });
  test.each([
    [true, mount("ROOT/allowed")],
    [true, mount("ROOT/allowed/not/yet")],
    [false, mount("ROOT/allowed-too")],
    [false, mount("ROOT/allowed/../secret")],
    [false, mount("ROOT/allowed/out")],
    [false, mount("ROOT/allowed/out/not-yet")],
    [false, { generic: [{ paths: [{ path: "ROOT/allowed/*", type: "Mount" }] }] }],
    [false, { generic: [{ paths: [{ path: "/etc", type: "Mount" }] }] }],
    [false, { handler: { name: "h", secretFiles: { KEY: "/etc/shadow" } } }],
    [false, { onvif: { credentials: [{ username: "u", passwordFile: "/etc/shadow" }] } }],
    [true, { nvidia: { mig: "single" } }],
    [false, { nvidia: { driverRoot: "ROOT/allowed" } }],
    [false, { nvidia: { cdi: { hookPath: "/bin/sh" } } }],
    [false, { nvidia: { mpsRoot: "/etc" } }],
  ])("%p: %j", async (isAllowed, resource) => {
    const root = scratchDirectory();
    for (const name of ["allowed", "secret"]) mkdirSync(`${root}/${name}`);
    symlinkSync("../secret", `${root}/allowed/out`);
    const { served, messages } = started(undefined, { cluster: { allowMounts: [`${root}/allowed/`] } });
    const written = JSON.parse(JSON.stringify({ name: "a.b/c", ...resource }).replaceAll("ROOT", root));
    expect(await served(offer("a", [written]))).toHaveLength(Number(isAllowed));
    expect(messages()).toEqual(isAllowed ? [] : [expect.stringMatching(/allowMounts|own config/)]);
  });
});

test("a label that names no GPU config keeps the one in use, also after a restart, and says so", async () => {
  const key = "nvidia.com/device-plugin.config";
  const on = (operator) => ({ nodeSelector: { matchExpressions: [{ key, operator, values: ["a"] }] } });
  const all = [offer("a", [NULL], on("In")), offer("rest", [ZERO], on("NotIn"))];
  const servedWith = ({ offers, served }, value) => {
    offers.update(all, { [key]: value });
    return served();
  };
  const first = started();
  expect(await servedWith(first, "typo")).toEqual([]);
  expect(first.messages()).toEqual([expect.stringContaining("this node uses none of them")]);
  expect(await servedWith(first, "a")).toEqual(["example.com/null /dev/null"]);
  const next = started(first.state);
  await next.served();
  expect(await servedWith(next, "typo")).toEqual(["example.com/null /dev/null"]);
  expect(next.messages()).toEqual([expect.stringContaining('is "typo", but the DeviceOffers are for a')]);
  expect(await servedWith(next, "")).toEqual(["example.com/zero /dev/zero"]);
  expect(next.messages()).toEqual([]);
});

test.each([
  ["another takes any name", { matchLabels: { "nvidia.com/device-plugin.config": "a" } }, "Exists"],
  [
    "only other nodes have named configs",
    { matchLabels: { "nvidia.com/device-plugin.config": "a", pool: "b" } },
    "NotIn",
  ],
])("a GPU config's name is not wrong if %s", async (_, nodeSelector, operator) => {
  const key = "nvidia.com/device-plugin.config";
  const { offers, served, messages } = started();
  const rest = offer("rest", [ZERO], { nodeSelector: { matchExpressions: [{ key, operator }] } });
  offers.update([offer("a", [NULL], { nodeSelector }), rest], { [key]: "c" });
  expect(await served()).toEqual(["example.com/zero /dev/zero"]);
  expect(messages()).toEqual([]);
});

test("an offer's NVIDIA resource gets the node's own paths", async () => {
  const { offers, config } = started(undefined, {
    cluster: { nvidia: { driverRoot: "/driver", cdi: { hookPath: "/ctk" } } },
  });
  offers.update([offer("a", [{ name: "nvidia.com/gpu", nvidia: { cdi: { disableHooks: ["all"] } } }])], {});
  expect(await offers.resolve(config)).toMatchObject([
    { nvidia: { driverRoot: "/driver", cdi: { hookPath: "/ctk", disableHooks: ["all"] } } },
  ]);
  await offers.save();
});
