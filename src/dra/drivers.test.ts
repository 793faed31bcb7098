import { expect, test } from "bun:test";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { parseConfig } from "../config/config.ts";
import { ApiError } from "../kube/errors.ts";
import { NODE } from "../kube/node.ts";
import { KubeletDirectories } from "../kubelet/directories.ts";
import { NO_EDITS } from "../model/device.ts";
import { driverNameOf, toDnsLabel } from "../model/names.ts";
import { createSlots } from "../model/slots.ts";
import { DRAPlugin as DraV1 } from "../rpc/gen/dra/v1_pb.ts";
import { DRAPlugin as DraV1beta1 } from "../rpc/gen/dra/v1beta1_pb.ts";
import { DRAResourceHealth as HealthV1 } from "../rpc/gen/drahealth/v1_pb.ts";
import { DRAResourceHealth as HealthV1alpha1 } from "../rpc/gen/drahealth/v1alpha1_pb.ts";
import { Registration } from "../rpc/gen/pluginregistration/v1_pb.ts";
import { systemClock } from "../runtime/clock.ts";
import { FileWatcher } from "../runtime/file-watcher.ts";
import { listDirectory } from "../runtime/files.ts";
import { call, openClient, openStream } from "../standin/grpc.ts";
import { eventually } from "../testing/eventually.ts";
import { FakeApi } from "../testing/fake-api.ts";
import { afterTest, device, recordLog, scratchDirectory } from "../testing/fixtures.ts";
import { sliceDevicesOf } from "./describe.ts";
import { DraDrivers } from "./drivers.ts";
import { CLAIM, SLICE } from "./objects.ts";
import { cdiProblemIn } from "./runtime-check.ts";

const NAME = "a.com/b";
const resourceOf = (devices, replicas = 1) => ({
  name: NAME,
  devices,
  slots: createSlots(devices, replicas),
  allocate: () => ({ ...NO_EDITS, env: { A: "b" } }),
});

async function serve(resource, spoil = (client) => client) {
  const root = scratchDirectory();
  const registry = join(root, "plugins_registry");
  mkdirSync(registry);
  const api = new FakeApi({ sleep: Bun.sleep });
  api.create(NODE, { metadata: { name: "n" } });
  const { log, problems, lines } = recordLog();
  const drivers = new DraDrivers({
    ...{ clock: systemClock, log, problems, files: new FileWatcher(systemClock, problems) },
    ...{ node: "n", client: spoil(api.client()), kubelet: new KubeletDirectories({ rootDir: root }) },
    ...{ cdiDirectory: join(root, "cdi"), runtimeSocket: join(root, "cri.sock") },
    stateDirectoryOf: () => root,
    lock: async () => () => {},
    isKubeletUp: () => true,
    onClaimsChange() {},
    onAllocate() {},
    onRecovered() {},
  });
  afterTest(() => drivers.stop());
  drivers.offer(resource);
  const sockets = () => listDirectory(registry).filter((name) => !name.startsWith("."));
  await eventually(() => expect(sockets()).toHaveLength(1));
  const path = join(registry, sockets()[0]);
  const client = openClient(path, encodeURIComponent(path));
  afterTest(() => client.close());
  await call(client, Registration.method.notifyRegistrationStatus, { pluginRegistered: true });
  const claim = (uid, name) => {
    const results = [{ request: "r", driver: "b.a.com", pool: "n", device: name }];
    const ref = { namespace: "ns", name: uid };
    const { metadata } = api.create(CLAIM, { metadata: ref, status: { allocation: { devices: { results } } } });
    return { ...ref, uid: metadata.uid };
  };
  const logs = (text) => eventually(() => expect(lines.join("\n")).toContain(text));
  return { api, drivers, client, sockets, claim, logs };
}

test.each([
  ["v1", DraV1],
  ["v1beta1", DraV1beta1],
])("%s answers for each claim on its own", async (version, { method }) => {
  const { client, claim } = await serve(resourceOf([device("x")]));
  const info = await call(client, Registration.method.getInfo, {});
  expect(info).toMatchObject({ type: "DRAPlugin", name: "b.a.com" });
  expect(info.supportedVersions).toContain(`${version}.DRAPlugin`);
  const claims = [claim("good", "x"), claim("bad", "y")];
  expect((await call(client, method.nodePrepareResources, { claims })).claims).toMatchObject({
    [claims[0].uid]: { error: "", devices: [{ deviceName: "x" }] },
    [claims[1].uid]: { error: "the device n/y is not on this node", devices: [] },
  });
  const { claims: replies } = await call(client, method.nodeUnprepareResources, { claims });
  expect(Object.values(replies).map(({ error }) => error)).toEqual(["", ""]);
});

test.each([
  ["v1", HealthV1],
  ["v1alpha1", HealthV1alpha1],
])("the %s health stream reports an unhealthy device, which also leaves its slice", async (_, { method }) => {
  const { api, client, drivers } = await serve(resourceOf([device("x"), device("y")]));
  let latest = [];
  const stream = openStream(client, method.nodeWatchResources, {});
  stream
    .on("error", () => {})
    .on("data", ({ devices }) => {
      latest = devices.map(({ device, health, message }) => `${device.deviceName} ${health} ${message}`);
    });
  await eventually(() => expect(latest).toEqual(["x 1 ", "y 1 "]));
  drivers.offer(resourceOf([device("x", { unhealthyReason: "on fire" }), device("y")]));
  await eventually(() => expect(latest).toEqual(["x 2 on fire", "y 1 "]));
  await eventually(() => expect(api.all(SLICE)[0].spec.devices).toMatchObject([{ name: "y" }]));
});

test("a resource that is removed keeps its driver until the last claim is unprepared", async () => {
  const { api, client, drivers, claim, sockets } = await serve(resourceOf([device("x")]));
  const claims = [claim("mine", "x")];
  await call(client, DraV1.method.nodePrepareResources, { claims });
  await eventually(() => expect(api.all(SLICE)).toHaveLength(1));
  drivers.withdraw(NAME);
  await eventually(() => expect(api.all(SLICE)).toEqual([]));
  expect(drivers.isServing(NAME)).toBe(true);
  await call(client, DraV1.method.nodeUnprepareResources, { claims });
  await eventually(() => expect([drivers.isServing(NAME), sockets()]).toEqual([false, []]));
});

test("a cluster without DRA is named as such", async () => {
  const list = () => ({ [Symbol.asyncIterator]: () => ({ next: () => Promise.reject(new ApiError("", 404, "")) }) });
  const { logs } = await serve(resourceOf([device("x")]), (client) => ({ ...client, list }));
  await logs("a.com/b: this cluster has no DRA");
});

test("too many replicas are refused", async () => {
  const { api, logs } = await serve(resourceOf([device("x")], 10_001));
  await logs("DRA serves at most 10000");
  expect(api.all(SLICE)).toEqual([]);
});

test("a GPU's facts are typed, and a text that is too long is left empty", () => {
  const attributes = { uuid: "GPU-1", model: "A100", memoryMiB: "40960", serial: "é".repeat(33) };
  const [described] = sliceDevicesOf(createSlots([device("GPU-1", { attributes, numaNodes: [1] })], 1));
  expect(described).toMatchObject({
    name: "gpu-1-9207b013e156",
    attributes: { uuid: { string: "GPU-1" }, model: { string: "A100" }, serial: { string: "" }, numaNode: { int: 1 } },
    capacity: { memory: { value: "40Gi" } },
  });
});

test("any two IDs get different names that the API accepts", () => {
  const property = fc.property(fc.string({ maxLength: 70 }), fc.string(), (one, other) => {
    expect(toDnsLabel(one)).toMatch(/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/);
    expect(toDnsLabel(one) === toDnsLabel(other)).toBe(one === other);
  });
  return fc.assert(property, { seed: 1 });
});

test("driver names are released, so these never change", () => {
  expect(["example.com/zigbee", "a.b/C_d"].map(driverNameOf)).toEqual(["zigbee.example.com", "c-d-a-b-7ac45ad1f875"]);
});

test.each([
  [{ containerd: {}, enableCDI: true, cdiSpecDirs: ["/etc/cdi", "/var/run/cdi"] }, undefined],
  [{ containerd: {}, enableCDI: false }, "has CDI turned off"],
  [{ containerd: {} }, "has no CDI"],
  [{ containerd: {}, enableCDI: true, cdiSpecDirs: ["/etc/cdi"] }, "set directories.cdi"],
  [{ sandboxImage: "another runtime's" }, undefined],
])("a runtime with the settings %j is judged", async (config, error) => {
  expect(await cdiProblemIn(JSON.stringify(config), "/var/run/cdi")).toEqual(error && expect.stringContaining(error));
});

test.each([
  ["isolatedCpus: true", "isolatedCpus makes no sense with api: dra"],
  ["generic: []", "generic makes no sense with api: dra"],
  ["nvidia: {listStrategy: cdi-annotations}", "use cdi-cri"],
  ["paths: /a, placement: pack", "placement is for the device plugin API"],
  ["paths: /a}, {name: c.a.com/b, api: dra, paths: /b", "the driver b.c.a.com is already defined"],
])("api: dra with %s is refused", (settings, message) => {
  const text = `resources: [{name: a.com/b.c, api: dra, ${settings}}]`;
  expect(() => parseConfig([{ file: "test", text }])).toThrow(message);
});
