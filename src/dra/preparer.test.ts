import { expect, spyOn, test } from "bun:test";
import { existsSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import * as fc from "fast-check";
import { ClaimStore } from "../allocations/claim-store.ts";
import { parseConfig } from "../config/config.ts";
import { createResource } from "../inventory/create-resource.ts";
import { toDnsLabel } from "../model/names.ts";
import { listDirectory } from "../runtime/files.ts";
import { device, scratchDirectory, write } from "../testing/fixtures.ts";
import { CdiFiles } from "./cdi.ts";
import { Preparer } from "./preparer.ts";

const DRIVER = "b.a.com";
const stick = (id, hostPath) =>
  device(id, { nodes: [{ hostPath, containerPath: hostPath, permissions: "rw", link: id }] });

class Node {
  root = scratchDirectory();
  storePath = join(this.root, "claims.json");
  claims = new Map();

  constructor(settings = {}) {
    const text = JSON.stringify({
      resources: { name: "a.com/b", paths: "/a", api: "dra", containerPath: "/dev/stick", ...settings },
    });
    [this.spec] = parseConfig([{ file: "test", text }]).resources;
    this.plug(stick("a", "/dev/null"), stick("b", "/dev/zero"));
    this.restart();
  }

  plug(...devices) {
    this.resource = createResource(this.spec, devices, undefined);
  }

  restart() {
    this.store = new ClaimStore(dirname(this.storePath));
    this.files = new CdiFiles(join(this.root, "cdi"), DRIVER);
    this.preparer = new Preparer({
      ...{ driver: DRIVER, node: "n", store: this.store, files: this.files },
      getClaim: async ({ name }) => this.claims.get(name),
      resource: () => this.resource,
      refusal: () => this.refusal,
    });
  }

  /** A result is a device's name, or what differs from the usual. */
  allocate(uid, results, config) {
    const full = (result) => ({
      request: "r",
      driver: DRIVER,
      pool: "n",
      ...(result.length ? { device: result } : result),
    });
    this.claims.set(uid, {
      metadata: { uid },
      status: { allocation: { devices: { results: results.map(full), config } } },
    });
  }

  prepare(uid, ...results) {
    if (results.length > 0) this.allocate(uid, results);
    return this.preparer.prepare({ uid, name: uid, namespace: "ns" });
  }

  /** The UIDs of the claims that have a CDI file. */
  filed() {
    return listDirectory(join(this.root, "cdi")).map((name) => /_(.*)\.json$/.exec(name)[1]);
  }

  specOf(uid) {
    return JSON.parse(readFileSync(this.files.pathOf(uid), "utf8"));
  }

  nodesOf(uid) {
    const nodes = this.specOf(uid).devices.flatMap(({ containerEdits }) => containerEdits.deviceNodes);
    return nodes.map(({ hostPath, path }) => `${hostPath}:${path}`);
  }
}

test("a claim gets a CDI device with the resource's edits, and the same again without the API server", async () => {
  const node = new Node({ env: { MODE: "a=b" }, mounts: [{ hostPath: "/etc", readOnly: true }] });
  const reply = await node.prepare("c1", { device: "b", request: "r/fallback" }, { device: "x", driver: "other" });
  expect(reply).toEqual([
    { requestNames: ["r"], poolName: "n", deviceName: "b", cdiDeviceIds: ["k8s.b.a.com/claim=c1-r"] },
  ]);
  const containerEdits = {
    env: ["MODE=a=b"],
    deviceNodes: [{ path: "/dev/stick", hostPath: "/dev/zero", permissions: "rw" }],
    mounts: [{ hostPath: "/etc", containerPath: "/etc", options: ["rbind", "rprivate", "ro"] }],
  };
  expect(node.specOf("c1")).toEqual({
    cdiVersion: "0.5.0",
    kind: "k8s.b.a.com/claim",
    devices: [{ name: "c1-r", containerEdits }],
  });
  node.claims.clear();
  node.restart();
  expect(await node.prepare("c1")).toEqual(reply);
});

test("two requests of one claim get a path each", async () => {
  const node = new Node();
  await node.prepare("c1", "a", { device: "b", request: "other" });
  expect(node.nodesOf("c1")).toEqual(["/dev/null:/dev/stick", "/dev/zero:/dev/stick-2"]);
});

test.each([
  ["is held by another", (node) => node.prepare("c2", "a"), "a is still allocated to the claim ns/c1"],
  ["is elsewhere", (node) => node.prepare("c2", { device: "b", pool: "m" }), "m/b is not on this node"],
  ["is not ours", (node) => node.prepare("c2", { device: "b", driver: "other" }), "has been allocated no device"],
  ["has been deleted", (node) => node.prepare("c2"), "the claim has been deleted"],
  ["names a path", (node) => node.prepare("../c2", "b"), "not one that Kubernetes makes"],
  ["comes during a switch", (node) => Object.assign(node, { refusal: "moving" }).prepare("c2", "b"), "moving"],
  [
    "has parameters",
    (node) => node.allocate("c2", ["b"], [{ opaque: { driver: DRIVER } }]) ?? node.prepare("c2"),
    "takes no parameters",
  ],
])("a claim that %s is refused, and leaves nothing", async (_, prepare, message) => {
  const node = new Node();
  await node.prepare("c1", "a");
  await expect(prepare(node)).rejects.toThrow(message);
  expect([node.filed(), node.store.all().map(({ uid }) => uid)]).toEqual([["c1"], ["c1"]]);
});

test("a holder whose claim no longer exists gives way", async () => {
  const node = new Node();
  await node.prepare("c1", "a");
  node.claims.clear();
  await node.prepare("c2", "a");
  expect(node.filed()).toEqual(["c2"]);
});

test("a claim keeps its file when replicas is lowered", async () => {
  const node = new Node({ replicas: 3 });
  await node.prepare("c1", toDnsLabel("a::2"));
  node.spec = { ...node.spec, replicas: 1 };
  node.plug(stick("a", "/dev/null"));
  expect([await node.preparer.refresh(), node.filed()]).toEqual([[], ["c1"]]);
});

test("admin access shares a device that is held", async () => {
  const node = new Node();
  await node.prepare("c1", "a");
  expect(await node.prepare("c2", { device: "a", adminAccess: true })).toHaveLength(1);
});

test("a file follows a replug and comes back after a reboot, but never names a node that has gone", async () => {
  const node = new Node();
  await node.prepare("c1", "a");
  node.plug(stick("b", "/dev/null"));
  expect(await node.preparer.refresh()).toEqual([expect.stringContaining("ns/c1 cannot start: a is unhealthy")]);
  expect(node.filed()).toEqual([]);
  node.plug(stick("a", "/dev/full"));
  await node.preparer.refresh();
  rmSync(join(node.root, "cdi"), { recursive: true });
  node.restart();
  expect(await node.preparer.refresh()).toEqual([]);
  expect(node.nodesOf("c1")).toEqual(["/dev/full:/dev/stick"]);
});

test("a spec that would be invalid is never written", async () => {
  const node = new Node();
  await expect(node.prepare("c1", { device: "a", request: "r!" })).rejects.toThrow("invalid at devices.0.name");
  expect(node.filed()).toEqual([]);
});

test("a damaged store is reported and kept, and so are the files that it no longer accounts for", async () => {
  const node = new Node();
  await node.prepare("c1", "a");
  write(node.storePath, '{"version": 1, "clai');
  node.restart();
  await node.preparer.refresh();
  expect(node.store.problem).toContain("was damaged");
  expect(readFileSync(`${node.storePath}.damaged`, "utf8")).toBe('{"version": 1, "clai');
  expect(node.filed()).toEqual(["c1"]);
  await node.preparer.unprepare("c1");
  expect(node.filed()).toEqual([]);
});

test("a newer store is left as it is", async () => {
  const node = new Node();
  write(node.storePath, '{"version": 2}');
  node.restart();
  await expect(node.prepare("c1", "a")).rejects.toThrow("from a newer devplugd");
  expect(readFileSync(node.storePath, "utf8")).toBe('{"version": 2}');
});

test("version 1 of the store opens", async () => {
  const claim = { uid: "c1", namespace: "ns", name: "mine", devices: [{ request: "r", id: "a::1", admin: true }] };
  const path = write(join(scratchDirectory(), "claims.json"), JSON.stringify({ version: 1, claims: [claim] }));
  const store = new ClaimStore(dirname(path));
  await store.load();
  expect(store.all()).toEqual([claim]);
});

test("killed before any write, the agent still has every claim that it confirmed, and a repeat completes", async () => {
  const call = fc.tuple(fc.constantFrom("a", "b"), fc.boolean(), fc.constantFrom("store", "files", undefined));
  const property = fc.asyncProperty(fc.array(call, { maxLength: 8 }), async (calls) => {
    const node = new Node();
    const confirmed = new Set();
    for (const [uid, preparing, diesAt] of calls) {
      const act = () => (preparing ? node.prepare(uid, uid) : node.preparer.unprepare(uid));
      for (const write of diesAt ? { store: ["save"], files: ["put", "remove"] }[diesAt] : []) {
        spyOn(node[diesAt], write).mockImplementation(() => {
          throw new Error("killed");
        });
      }
      await act().catch(() => {});
      node.restart();
      await node.preparer.refresh();
      if (!preparing) confirmed.delete(uid);
      expect(node.filed()).toEqual(expect.arrayContaining([...confirmed]));
      await act();
      if (preparing) confirmed.add(uid);
      expect(node.filed().sort()).toEqual([...confirmed].sort());
      expect(existsSync(node.storePath)).toBe(confirmed.size > 0);
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 40 });
});

test("a record that could not be read at first is used once it can be", async () => {
  const directory = scratchDirectory();
  const [path, claim] = [join(directory, "claims.json"), { uid: "u", namespace: "n", name: "c", devices: [] }];
  mkdirSync(path);
  const store = new ClaimStore(directory);
  await store.load();
  expect(store.problem).toContain("no claim is prepared");
  rmSync(path, { recursive: true });
  write(path, JSON.stringify({ version: 1, claims: [claim] }));
  await store.load();
  expect([store.all(), store.problem]).toEqual([[claim], undefined]);
});
