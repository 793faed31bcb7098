import { expect, test } from "bun:test";
import { create, toBinary } from "@bufbuild/protobuf";
import * as fc from "fast-check";
import { toDeviceList } from "../deviceplugin/device-list.ts";
import { ListAndWatchResponseSchema } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { device } from "../testing/fixtures.ts";
import { createSlots, listBytes, MAX_LIST_BYTES } from "./slots.ts";

const encodedBytes = (slots) =>
  toBinary(ListAndWatchResponseSchema, create(ListAndWatchResponseSchema, toDeviceList({ slots }))).length;

test("the size worked out beforehand is the size on the wire", async () => {
  const devices = fc.uniqueArray(
    fc.tuple(fc.stringMatching(/^[a-zé]{1,120}$/), fc.array(fc.nat(300), { maxLength: 3 })),
    {
      selector: ([id]) => id,
      maxLength: 4,
    },
  );
  const property = fc.property(devices, fc.integer({ min: 1, max: 120 }), (drawn, replicas) => {
    const unhealthy = drawn.map(([id, numaNodes]) => device(id, { numaNodes, unhealthyReason: "broken" }));
    expect(listBytes(unhealthy, replicas)).toBe(encodedBytes(createSlots(unhealthy, replicas)));
  });
  await fc.assert(property, { seed: 1 });
});

test("a list over 4 MiB is refused before it is built, with the most that fits", () => {
  const gpus = Array.from({ length: 8 }, (_, index) =>
    device(`GPU-${String(index).repeat(36)}`, { unhealthyReason: "broken" }),
  );
  // Building this many would exhaust memory.
  expect(() => createSlots(gpus, 1e12)).toThrow("at most 8613 replicas fit");
  expect(encodedBytes(createSlots(gpus, 8613))).toBeLessThanOrEqual(MAX_LIST_BYTES);
  expect(() => createSlots(gpus, 8614)).toThrow("4 MiB");
});

test("too many devices are refused likewise", () => {
  const devices = Array.from({ length: 70_000 }, (_, index) => device(String(index).padStart(49, "0")));
  expect(() => createSlots(devices, 1)).toThrow("at most 65536 devices fit");
});
