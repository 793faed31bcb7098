import { expect, test } from "bun:test";
import { agentFindings } from "./agent-problems.ts";

test.each([
  ["allocate", "refused an allocation: cannot write /x: no space left on device", "free some space"],
  ["scan", "cannot write /x: read-only file system", "mount it read-write"],
  ["registration", "cannot listen on /x: too many open files", "LimitNOFILE"],
  ["inotify", "cannot watch /x with inotify: no space left on device", "raise the limit"],
  ["allocate", "refused an allocation: it has no such device", "look for another plugin"],
])("the fix for the %s problem %j follows its cause", (topic, message, fix) => {
  expect(agentFindings([{ topic, message }])).toMatchObject([{ fix: expect.stringContaining(fix) }]);
});
