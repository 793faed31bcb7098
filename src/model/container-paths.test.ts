import { expect, test } from "bun:test";
import { withDistinctPaths } from "./container-paths.ts";
import { NO_EDITS } from "./device.ts";

/** Each entry is HOST:CONTAINER. */
function place(entries, taken) {
  const nodes = entries
    .map((entry) => entry.split(":"))
    .map(([hostPath, containerPath]) => ({ hostPath, containerPath }));
  const edits = withDistinctPaths({ ...NO_EDITS, nodes }, taken);
  return edits.nodes.map(({ hostPath, containerPath }) => `${hostPath}:${containerPath}`);
}

test.each([
  ["further nodes at one path are numbered", "a:x b:x c:x", "a:x b:x-2 c:x-3"],
  ["a repeated node appears once, also after it has moved", "a:x b:x a:x b:x", "a:x b:x-2"],
  ["one node may be at two paths", "a:x a:y", "a:x a:y"],
  ["a number that another node has is skipped", "a:x-2 b:x c:x", "a:x-2 b:x c:x-3"],
])("%s", (_, given, expected) => {
  expect(place(given.split(" "))).toEqual(expected.split(" "));
});

test("edits that share a container keep their nodes apart, and each lists a node that both have", () => {
  const taken = new Map();
  expect(place(["a:x", "control:control"], taken)).toEqual(["a:x", "control:control"]);
  expect(place(["b:x", "control:control"], taken)).toEqual(["b:x-2", "control:control"]);
});
