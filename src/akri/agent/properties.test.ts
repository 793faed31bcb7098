import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { FakeAkriApi } from "../../testing/akri-api.ts";
import { AkriNode, configuration, discovered } from "../../testing/akri-node.ts";
import { FakeClock } from "../../testing/fake-clock.ts";

const base64 = (text) => Buffer.from(text).toBase64();
const fromSecret = (name, more = {}) => ({ name, valueFrom: { secretKeyRef: { name: "login", key: name, ...more } } });
const fromMap = (name) => ({ name, valueFrom: { configMapKeyRef: { name: "login", key: name } } });

/** A node on an API server that records what is watched. */
class Bench {
  clock = new FakeClock();
  api = new FakeAkriApi();
  kinds = { Secret: { kind: "Secret" }, ConfigMap: { kind: "ConfigMap" } };
  watches = new Map();
  refusal = undefined;

  constructor() {
    this.akri = new AkriNode({ clock: this.clock, server: this.api }).find([discovered("foo0")]);
    const { list, watch } = this.akri.client;
    this.akri.client.list = (kind, selection, call) => {
      if (this.refusal) throw new Error(this.refusal);
      this.watches.set(call.signal, `${kind.kind} ${selection.namespace} ${selection.fieldSelector}`);
      return list(kind, selection, call);
    };
    this.akri.client.watch = (kind, options) => watch(this.kinds[kind.kind] ?? kind, options);
  }

  /** Without content, it deletes the object. */
  put(kind, content, namespace = "default") {
    const metadata = { namespace, name: "login" };
    this.api.delete(this.kinds[kind], metadata);
    if (content) this.api.create(this.kinds[kind], { metadata, ...content });
    return this.settle();
  }

  serve(discoveryProperties, name = "cam", metadata = {}) {
    this.akri.update(configuration(name, { discoveryHandler: { name: "test", discoveryProperties } }, metadata));
    return this.settle();
  }

  settle() {
    this.clock.advance(20_000);
    return this;
  }

  get given() {
    const { properties = [] } = this.akri.requests.at(-1) ?? {};
    return Object.fromEntries(Array.from(properties, ([name, value]) => [name, Buffer.from(value).toString()]));
  }

  get watched() {
    return [...this.watches].flatMap(([signal, what]) => (signal.aborted ? [] : what));
  }
}

test("values come from the spec, Secrets and ConfigMaps, and only the spec's are stored", () => {
  const bench = new Bench()
    .put("Secret", { data: { password: base64("hunter2") } })
    .put("ConfigMap", { data: { text: "plain" }, binaryData: { bytes: base64("raw") } })
    .serve([
      { name: "mode", value: "fast" },
      ...[fromSecret("password"), fromSecret("absent", { optional: true }), fromMap("text"), fromMap("bytes")],
    ]);
  expect(bench.given).toEqual({ mode: "fast", password: "hunter2", text: "plain", bytes: "raw" });
  expect(bench.akri.requests).toMatchObject([{ secrets: [Buffer.from("hunter2")] }]);
  expect(bench.akri.problemMessages()).toEqual([]);
  const stored = readFileSync(join(bench.akri.stateDirectory, "akri/default/cam/served.json"), "utf8");
  expect(stored).toContain("fast");
  expect(stored).not.toMatch(new RegExp(`hunter2|${base64("hunter2")}|plain`));
});

test("changing a Secret restarts discovery, deleting it stops discovery, and neither removes a device", () => {
  const bench = new Bench().put("Secret", { data: { password: base64("old") } }).serve([fromSecret("password")]);
  const { akri, api, kinds } = bench;
  const [ref, changes] = [{ namespace: "default", name: "login" }, [...akri.changes]];
  api.mergePatch(kinds.Secret, ref, { data: { unrelated: base64("x") } });
  expect(bench.settle().akri.requests).toHaveLength(1);
  api.mergePatch(kinds.Secret, ref, { data: { password: base64("new") } });
  expect(bench.settle().given).toEqual({ password: "new" });
  expect(akri.requests[1].previous.devices).toEqual([discovered("foo0")]);
  expect(akri.listeners.size).toBe(1);

  expect(bench.put("Secret", { data: {} }).akri.problemMessages().join()).toContain(
    "default/login has no key password",
  );
  expect(bench.put("Secret").akri.problemMessages().join()).toContain("password: there is no Secret default/login");
  expect(akri.listeners.size).toBe(0);
  expect(bench.put("Secret", { data: { password: base64("back") } }).given).toEqual({ password: "back" });
  expect([akri.problemMessages(), akri.changes]).toEqual([[], changes]);
});

test("another namespace's Secret is watched only while the node's config allows it", () => {
  const bench = new Bench().put("Secret", { data: { password: base64("x") } });
  const { akri } = bench.serve([fromSecret("password")], "cam", { namespace: "tenant" });
  const allow = (propertyNamespaces) => {
    akri.configure({ propertyNamespaces });
    return bench.settle();
  };
  expect(akri.problemMessages().join()).toContain("Secret default/login is in another namespace");
  expect([bench.watches.size, akri.requests]).toEqual([0, []]);
  expect(allow(["default"]).given).toEqual({ password: "x" });
  expect([allow([]).watched, akri.listeners.size]).toEqual([[], 0]);
});

test("Configurations share one watch of a Secret, which ends when none refers to it", () => {
  const bench = new Bench().serve([fromSecret("a"), fromSecret("b")], "one").serve([fromSecret("a")], "two");
  expect(bench.serve([], "one").watched).toEqual(["Secret default metadata.name=login"]);
  expect(bench.serve([], "two").watched).toEqual([]);
});

test("a forbidden Secret is not treated as missing, even if it is optional", () => {
  const bench = new Bench();
  bench.refusal = "secrets is forbidden";
  const { akri } = bench.serve([fromSecret("password", { optional: true })]);
  expect([akri.requests, akri.problemMessages()]).toEqual([[], [expect.stringContaining("--read-secrets")]]);
  bench.refusal = undefined;
  expect([bench.settle().akri.requests.length, akri.problemMessages()]).toEqual([1, []]);
});

test.each([
  [[fromSecret("a", { key: undefined })], "key is missing"],
  [[fromSecret("a", { name: "x,metadata.name!=y" })], "not one that Kubernetes allows"],
  [[fromSecret("a", { namespace: ".." })], "not one that Kubernetes allows"],
  [Array.from({ length: 33 }, (_, n) => fromSecret(`p${n}`, { name: `s${n}` })), "limited to 32"],
])("a bad reference is refused (%#)", (properties, cause) => {
  const bench = new Bench().serve(properties);
  expect([bench.akri.problemMessages(), bench.watched]).toEqual([[expect.stringContaining(cause)], []]);
});
