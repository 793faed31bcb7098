import { expect, test } from "bun:test";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { FakeClock } from "../../testing/fake-clock.ts";
import { scratchDirectory, write } from "../../testing/fixtures.ts";
import { isFatalXid, XidHistory } from "./xid-history.ts";

const HEALTH = { ignoreXids: [], fatalXids: [], recoverAfterSeconds: 300 };
const QUIET_MS = 300_000;
const GPU = { uuid: "GPU-a" };

async function afterXid(xid, directory = scratchDirectory()) {
  const clock = new FakeClock();
  const restart = async () => {
    const restarted = new XidHistory(directory, clock);
    await restarted.refresh();
    return restarted;
  };
  const history = await restart();
  history.record({ gpu: GPU.uuid, xid }, "load 1");
  await history.refresh();
  return { clock, history, restart };
}

function reasonAfterPoll(history, gpu = {}, driverLoad = "load 1") {
  history.clearRecovered([{ ...GPU, ...gpu }], driverLoad, QUIET_MS);
  return history.reason(GPU, undefined, HEALTH);
}

test.each([
  [{}, [48, 79, 94]],
  [{ ignoreXids: ["79"] }, [48, 94]],
  [{ ignoreXids: ["all"] }, []],
  [{ ignoreXids: ["all"], fatalXids: ["79", "13"] }, [13, 79]],
  [{ ignoreXids: ["79"], fatalXids: ["all"] }, [13, 31, 43, 45, 48, 68, 79, 94, 109]],
])("with %j the XIDs that count are %j", (lists, counted) => {
  expect([13, 31, 43, 45, 48, 68, 79, 94, 109].filter((xid) => isFatalXid(xid, { ...HEALTH, ...lists }))).toEqual(
    counted,
  );
});

test("a transient XID clears after a quiet period, which a repeat or an agent restart starts again", async () => {
  const { clock, history, restart } = await afterXid(94);
  clock.advance(QUIET_MS - 1);
  history.record({ gpu: GPU.uuid, xid: 94 }, "load 1");
  clock.advance(QUIET_MS - 1);
  expect(reasonAfterPoll(history)).toMatch(/^XID 94 at .*; back after 300 s without another$/);
  clock.advance(1);
  const restarted = await restart();
  expect(reasonAfterPoll(restarted)).toContain("XID 94");
  clock.advance(QUIET_MS);
  expect(reasonAfterPoll(restarted, { fault: "no answer" })).toContain("XID 94");
  expect(reasonAfterPoll(restarted)).toBeUndefined();
  await restarted.refresh();
  expect((await restart()).reason(GPU, undefined, HEALTH)).toBeUndefined();
});

test("an XID that needs a reset never expires, but a reboot or a driver reload clears it", async () => {
  const { clock, history } = await afterXid(79);
  clock.advance(100 * QUIET_MS);
  expect(reasonAfterPoll(history)).toContain("the GPU needs a reset");
  expect(reasonAfterPoll(history, {}, "load 2")).toBeUndefined();
});

test("an XID stays while the driver asks for a reset, and clears once it stops asking", async () => {
  const { clock, history, restart } = await afterXid(63);
  clock.advance(QUIET_MS);
  expect(reasonAfterPoll(history, { needsReset: true }, "load 2")).toContain("the GPU needs a reset");
  await history.refresh();
  expect(reasonAfterPoll(await restart())).toBeUndefined();
});

test("the file has the documented form, and removing it clears the XIDs", async () => {
  const { history } = await afterXid(79);
  expect(JSON.parse(readFileSync(history.path, "utf8"))).toEqual({
    version: 1,
    faults: [{ gpu: "GPU-a", xid: 79, at: expect.any(String), driverLoad: "load 1", resetAsked: false }],
  });
  rmSync(history.path);
  await history.refresh();
  expect(history.reason(GPU, undefined, HEALTH)).toBeUndefined();
});

test.each(["{", '{"version":2,"faults":[]}'])(
  "a file of %s is reported, and the XIDs in memory still apply",
  async (text) => {
    const { history } = await afterXid(79);
    write(history.path, text);
    await history.refresh();
    expect(history.problem).toMatch(/nvidia-faults.json.*; earlier XIDs are unknown$/);
    expect(history.reason(GPU, undefined, HEALTH)).toContain("XID 79");
  },
);

test("a file that can be read again is no longer reported", async () => {
  const history = new XidHistory(scratchDirectory(), new FakeClock());
  mkdirSync(history.path);
  await history.refresh();
  expect(history.problem).toContain("earlier XIDs are unknown");
  rmSync(history.path, { recursive: true });
  await history.refresh();
  expect(history.problem).toBeUndefined();
});

test("an XID that cannot be saved still counts, and is saved once it can be", async () => {
  const directory = write(`${scratchDirectory()}/state`);
  const { history, restart } = await afterXid(79, directory);
  await history.refresh();
  expect(history.problem).toContain("a restart would forget XIDs");
  expect(history.reason(GPU, undefined, HEALTH)).toContain("XID 79");
  rmSync(directory);
  mkdirSync(directory);
  await history.refresh();
  expect((await restart()).reason(GPU, undefined, HEALTH)).toContain("XID 79");
});
