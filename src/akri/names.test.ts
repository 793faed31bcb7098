import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { instanceHash, slotIndex, slotName } from "./names.ts";
import { decodeUsage, encodeUsage } from "./objects.ts";

const name = fc.stringMatching(/^[a-z0-9][a-z0-9.-]{0,20}$/);
const seeded = { seed: 6 };

test.each([
  ["foo0", undefined, "8120fe"],
  ["foo0", "node-a", "fbcb99"],
  ["/devices/virtual/mem/null", "node-a", "2a91a0"],
  ["kamera-ü", undefined, "5e1be7"],
  ["x".repeat(200), undefined, "28d0d9"],
  ["/dev/ttyACM1", "talos-192-168-32-2", "79e1a1"],
  ["/dev/ttyACM2", "talos-192-168-32-2", "55a336"],
])("an Instance has Akri's hash (%#)", (id, node, hash) => {
  expect(instanceHash(id, node)).toBe(hash);
});

test("a slot's index comes back from its name, and from no other", () => {
  fc.assert(
    fc.property(name, fc.nat(), (owner, index) => slotIndex(owner, slotName(owner, index)) === index),
    seeded,
  );
  for (const slot of ["cam-", "cam-01", "cam--1", "cam-1.5", "cap-1", "akri.sh/cam-1", "cam-8120fe-0"]) {
    expect(slotIndex("cam", slot)).toBeUndefined();
  }
});

test("a usage survives encoding, and any value survives decoding", () => {
  const usage = fc.oneof(
    name.map((node) => ({ level: "instance", node })),
    fc.tuple(name, name).map(([node, deviceId]) => ({ level: "configuration", node, deviceId })),
  );
  fc.assert(
    fc.property(usage, (held) => Bun.deepEquals(decodeUsage(encodeUsage(held)), held)),
    seeded,
  );
  fc.assert(
    fc.property(fc.stringMatching(/^[C:a0]{1,8}$/), (value) => encodeUsage(decodeUsage(value)) === value),
    seeded,
  );
});

test("Akri's values are understood", () => {
  expect(decodeUsage("")).toBeUndefined();
  expect(decodeUsage(undefined)).toBeUndefined();
  expect(decodeUsage("node-a")).toEqual({ level: "instance", node: "node-a" });
  expect(decodeUsage("C:cam-2:node-a")).toEqual({ level: "configuration", node: "node-a", deviceId: "cam-2" });
  expect(decodeUsage("C:0:node-a")).toEqual({ level: "configuration", node: "node-a", deviceId: "0" });
});
