import { describe, expect, test } from "bun:test";
import { mkdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { noticeNothing } from "../runtime/file-watcher.ts";
import { eventually } from "../testing/eventually.ts";
import { plug, scratchDirectory, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";
import { Globs } from "./globs.ts";

const NAME = "example.com/thing";

/** Fills a directory with links to itself. */
function loop(directory, links) {
  for (let number = 0; number < links; number++) plug(join(directory, `up${number}`), ".");
  return directory;
}

test.each([
  [12, "*/*/*/*/*", "1000 directories"],
  [12, "*/*/*/node", "1000 directories"],
  [30, "*/*/*", "20000 matches"],
  [400, "*/none*", "100000 entries"],
])("among %d links that lead back up, %s is refused early, by name", async (links, glob, limit) => {
  const pattern = join(loop(scratchDirectory(), links), glob);
  let listed = 0;
  const notice = { ...noticeNothing, entries: () => listed++ };
  await expect(new Globs().expand(pattern, notice)).rejects.toThrow(
    `${pattern} is too wide: it passes the limit of ${limit}`,
  );
  expect(listed).toBeLessThan(1000);
});

test("the files in a directory named outright count as matches", async () => {
  const pattern = join(loop(scratchDirectory(), 150), "*/up0");
  await expect(new Globs({ listsDirectories: true }).expand(pattern, noticeNothing)).rejects.toThrow("20000 matches");
});

test("files beside the directories that a pattern enters do not count as directories", async () => {
  const root = scratchDirectory();
  for (let number = 0; number <= 1000; number++) write(join(root, `file${number}`));
  const path = plug(join(root, "bus/node"));
  expect(await new Globs().expand(join(root, "*/n*"), noticeNothing)).toEqual([{ path }]);
});

describe.each([
  ["paths", (path) => ({ paths: path })],
  ["generic", (path) => ({ generic: [{ paths: [{ path }] }] })],
])("with %s", (_, source) => {
  const serve = (glob, ...present) =>
    TestNode.serving((node) => {
      for (const name of present) node.plug(name);
      return [{ name: NAME, ...source(node.path("dev", glob)) }];
    });

  test("a pattern that grows too wide keeps following its devices, and recovers", async () => {
    const { node, agent, kubelet } = await serve("*/*/*/tty*", "a/b/c/tty0", "a/b/c/tty1");
    loop(node.path("dev/wide"), 40);
    await agent.logs(`${node.path("dev/*/*/*/tty*")} is too wide`);
    expect(kubelet.healthy(NAME)).toHaveLength(2);
    rmSync(node.path("dev/a/b/c/tty1"));
    await eventually(() => expect(kubelet.healthy(NAME)).toHaveLength(1));
    rmSync(node.path("dev/wide"), { recursive: true });
    await eventually(() => expect(agent.problems.list().filter(({ topic }) => topic === "scan")).toEqual([]));
  });

  test("an edit to a pattern that is too wide removes nothing, and discover and doctor name it", async () => {
    const { node, agent, kubelet } = await serve("tty*", "tty0");
    const pattern = join(loop(node.path("wide"), 12), "*/*/*/*/*");
    const resources = [{ name: NAME, ...source(pattern) }];
    agent.configure(node.parse(resources));
    await agent.logs(`${pattern} is too wide`);
    expect(kubelet.healthy(NAME)).toHaveLength(1);
    node.writeConfig(resources);
    for (const command of ["discover", "doctor"]) {
      expect((await node.cli(command)).stdout).toContain(`${pattern} is too wide`);
    }
  });

  test("a name that is not UTF-8 is reported as skipped", async () => {
    const { node, agent, kubelet } = await serve("tty*", "tty0");
    symlinkSync("/dev/null", Buffer.concat([Buffer.from(node.path("dev/tty")), Buffer.of(0xff)]));
    await agent.logs(`skipped, since its name is not UTF-8: ${node.path("dev/tty\uFFFD")}`);
    expect(kubelet.healthy(NAME)).toHaveLength(1);
  });
});

test("a name that is not UTF-8 is reported on the way to a match, and in a directory named outright", async () => {
  const root = scratchDirectory();
  mkdirSync(Buffer.concat([Buffer.from(join(root, "bus")), Buffer.of(0xff)]));
  for (const pattern of [join(root, "*/node"), root]) {
    const globs = new Globs({ listsDirectories: true });
    await globs.expand(pattern, noticeNothing);
    expect(globs.warnings()).toEqual([`skipped, since its name is not UTF-8: ${root}/bus\uFFFD`]);
  }
});
