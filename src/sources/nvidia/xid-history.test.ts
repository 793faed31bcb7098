import { expect, test } from "bun:test";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { FakeClock } from "../../testing/fake-clock.ts";
import { scratchDirectory, write } from "../../testing/fixtures.ts";
import { counts, XidHistory } from "./xid-history.ts";

const HEALTH = { ignoreXids: [], fatalXids: [], recoverAfterSeconds: 300 };
const QUIET_MS = 300_000;
const GPU = { uuid: "GPU-a" };

function afterXid(xid, directory = scratchDirectory()) {
  const clock = new FakeClock();
  const faults = new XidHistory(directory, clock);
  faults.record({ gpu: GPU.uuid, xid }, "load 1");
  return { clock, faults, restart: () => new XidHistory(directory, clock) };
}

function reasonAfterReview(faults, gpu = {}, driverLoad = "load 1") {
  faults.review([{ ...GPU, ...gpu }], driverLoad, QUIET_MS);
  return faults.reason(GPU, undefined, HEALTH);
}

test.each([
  [{}, [48, 79, 94]],
  [{ ignoreXids: ["79"] }, [48, 94]],
  [{ ignoreXids: ["all"] }, []],
  [{ ignoreXids: ["all"], fatalXids: ["79", "13"] }, [13, 79]],
  [{ ignoreXids: ["79"], fatalXids: ["all"] }, [13, 31, 43, 45, 48, 68, 79, 94, 109]],
])("with %j the XIDs that count are %j", (lists, counted) => {
  expect([13, 31, 43, 45, 48, 68, 79, 94, 109].filter((xid) => counts(xid, { ...HEALTH, ...lists }))).toEqual(counted);
});

test("a passing error clears after a quiet time, which each repeat and each restart begins anew", () => {
  const { clock, faults, restart } = afterXid(94);
  clock.advance(QUIET_MS - 1);
  faults.record({ gpu: GPU.uuid, xid: 94 }, "load 1");
  clock.advance(QUIET_MS - 1);
  expect(reasonAfterReview(faults)).toMatch(/^XID 94 at .*; back after 300 s without another$/);
  clock.advance(1);
  const restarted = restart();
  expect(reasonAfterReview(restarted)).toContain("XID 94");
  clock.advance(QUIET_MS);
  expect(reasonAfterReview(restarted, { fault: "no answer" })).toContain("XID 94");
  expect(reasonAfterReview(restarted)).toBeUndefined();
  expect(restart().reason(GPU, undefined, HEALTH)).toBeUndefined();
});

test("time does not cure an error that needs a reset, but a reboot or a reload of the driver does", () => {
  const { clock, faults } = afterXid(79);
  clock.advance(100 * QUIET_MS);
  expect(reasonAfterReview(faults)).toContain("the GPU needs a reset");
  expect(reasonAfterReview(faults, {}, "load 2")).toBeUndefined();
});

test("nothing cures an error while the driver asks for a reset, and its ceasing to ask does", () => {
  const { clock, faults, restart } = afterXid(63);
  clock.advance(QUIET_MS);
  expect(reasonAfterReview(faults, { needsReset: true }, "load 2")).toContain("the GPU needs a reset");
  expect(reasonAfterReview(restart())).toBeUndefined();
});

test("the file has the documented form, and removing it clears the faults", () => {
  const { faults } = afterXid(79);
  expect(JSON.parse(readFileSync(faults.path, "utf8"))).toEqual({
    version: 1,
    faults: [{ gpu: "GPU-a", xid: 79, at: expect.any(String), driverLoad: "load 1", resetAsked: false }],
  });
  rmSync(faults.path);
  faults.refresh();
  expect(faults.reason(GPU, undefined, HEALTH)).toBeUndefined();
});

test.each(["{", '{"version":2,"faults":[]}'])("a file of %s is reported, and what is in memory holds", (text) => {
  const { faults } = afterXid(79);
  write(faults.path, text);
  faults.refresh();
  expect(faults.problem).toMatch(/nvidia-faults.json.*; earlier XIDs are unknown$/);
  expect(faults.reason(GPU, undefined, HEALTH)).toContain("XID 79");
});

test("a file that can be read again is no longer reported", () => {
  const faults = new XidHistory(scratchDirectory(), new FakeClock());
  mkdirSync(faults.path);
  faults.refresh();
  expect(faults.problem).toContain("earlier XIDs are unknown");
  rmSync(faults.path, { recursive: true });
  faults.refresh();
  expect(faults.problem).toBeUndefined();
});

test("a fault that cannot be saved still counts, and is saved once it can be", () => {
  const directory = write(`${scratchDirectory()}/state`);
  const { faults, restart } = afterXid(79, directory);
  faults.refresh();
  expect(faults.problem).toContain("a restart would forget XIDs");
  expect(faults.reason(GPU, undefined, HEALTH)).toContain("XID 79");
  rmSync(directory);
  mkdirSync(directory);
  faults.refresh();
  expect(restart().reason(GPU, undefined, HEALTH)).toContain("XID 79");
});
