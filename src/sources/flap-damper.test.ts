import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { FlapDamper } from "./flap-damper.ts";

function start() {
  const state = { clock: new FakeClock(), ids: [], flapping: [] };
  const scan = () => {
    state.flapping = [...damper.observe(state.ids.map((id) => ({ id }))).keys()];
  };
  const damper = new FlapDamper(state.clock, scan);
  state.find = (...ids) => {
    state.ids = ids;
    scan();
  };
  state.replug = (times, periodMs) => {
    for (let turn = 0; turn < times; turn++) {
      state.find("steady");
      state.find("steady", "loose");
      state.clock.advance(periodMs);
    }
    return state.flapping;
  };
  state.find("steady", "loose");
  return state;
}

test("a few quick replugs, or many slow ones, are no flapping, and leave no timer", () => {
  const [quick, slow] = [start(), start()];
  expect([quick.replug(9, 10), slow.replug(100, 4000)]).toEqual([[], []]);
  expect(quick.clock.pending + slow.clock.pending).toBe(0);
});

test.each([
  ["there", ["steady", "loose"]],
  ["gone", ["steady"]],
])("a device flaps for as long as it keeps changing, and settles when it stays %s", (_, ids) => {
  const state = start();
  expect(state.replug(10, 100)).toEqual(["loose"]);
  expect(state.replug(20, 4000)).toEqual(["loose"]);
  state.find("steady");
  state.find(...ids);
  state.clock.advance(4999);
  expect(state.flapping).toEqual(["loose"]);
  state.clock.advance(1);
  expect([state.flapping, state.clock.pending]).toEqual([[], 0]);
});
