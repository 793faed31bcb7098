import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { deviceIdOf, replicaId, resourceNameError, toDeviceId } from "./names.ts";

test.each(["example.com/fuse", "devices/a", "nvidia.com/mig-1g.5gb.me", "a.b/C_d"])("%s is a resource name", (name) => {
  expect(resourceNameError(name)).toBeUndefined();
});

test.each([
  ["fuse", "DOMAIN/NAME"],
  ["a/b/c", "DOMAIN/NAME"],
  ["Example.com/a", "lower-case"],
  ["node.kubernetes.io/a", "reserves"],
  ["requests.a/b", "reserves"],
  ["a.com/-b", "at each end"],
  [`a.com/${"b".repeat(64)}`, "1 to 63"],
])("%s is not", (name, error) => {
  expect(resourceNameError(name)).toContain(error);
});

test("IDs are released, so these never change", () => {
  expect(toDeviceId("net/tun")).toBe("net/tun");
  expect(toDeviceId("a b")).toBe("a_b-c8687a08aa5d");
  expect(replicaId("fuse", 0)).toBe("fuse");
  expect(replicaId("fuse", 7)).toBe("fuse::7");
});

test("any two texts get different IDs that fit kubelet's 63 characters and lead back to their device", async () => {
  const text = fc.oneof(fc.string({ unit: "binary", maxLength: 90, size: "max" }), fc.stringMatching(/^[a:_ 1]{1,6}$/));
  const property = fc.property(text, text, fc.nat(999_999), (one, other, replica) => {
    const id = replicaId(toDeviceId(one), replica);
    expect(id).toMatch(/^[!-~]{0,63}$/);
    expect(deviceIdOf(id)).toBe(toDeviceId(one));
    expect(toDeviceId(one) === toDeviceId(other)).toBe(one === other);
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});
