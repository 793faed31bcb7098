import { expect, test } from "bun:test";
import { recordLog } from "../testing/fixtures.ts";
import { createLog } from "./log.ts";

function linesOf(options, use) {
  const lines = [];
  use(createLog({ level: "info", format: "text", journal: true, write: (line) => lines.push(line), ...options }));
  return lines;
}

test("journald gets a priority and no time", () => {
  const lines = linesOf({}, (log) => {
    log("debug", "hidden");
    log("warn", "unhealthy", { resource: "a.com/b", devices: "x", cause: "it broke", absent: undefined });
  });
  expect(lines).toEqual(['<4>a.com/b: unhealthy devices=x cause="it broke"\n']);
});

test("text from a device cannot forge a line or steer a terminal", () => {
  const hostile = "a\n<0>forged\u001b[2J\u009b\u202e";
  const [text] = linesOf({}, (log) => log("info", hostile));
  expect(text).toBe("<6>a\\u000a<0>forged\\u001b[2J\\u009b\\u202e\n");
  const [json] = linesOf({ format: "json", journal: false }, (log) => log("info", hostile, { resource: "r" }));
  expect(json).toMatch(/^[ -~]+\n$/);
  expect(JSON.parse(json)).toMatchObject({ level: "info", message: hostile, resource: "r" });
});

test("a problem is logged once, until it has cleared", () => {
  const { lines, problems } = recordLog();
  for (const messages of [["down"], ["down"], ["down", "worse"], [], ["down"]]) problems.set("t", "r", messages);
  expect(lines).toEqual(["r: down", "r: worse", "r: down"]);
  expect(problems.list()).toEqual([{ resource: "r", topic: "t", message: "down" }]);
});
