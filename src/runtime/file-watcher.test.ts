import { expect, test } from "bun:test";
import { mkdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { eventually } from "../testing/eventually.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { afterTest, plug, recordLog, scratchDirectory, write } from "../testing/fixtures.ts";
import { FileWatcher } from "./file-watcher.ts";
import { listDirectory, readText } from "./files.ts";

/** Rereads on each hint. The clock stands still, so whatever it sees was announced by an event and not by the poll. */
function follow(read, watchDirectory) {
  const clock = new FakeClock();
  const { lines, problems } = recordLog();
  const state = { clock, lines, sees: (value) => eventually(() => expect(state.value).toEqual(value)) };
  const reread = () => {
    state.value = watch.track(read);
  };
  const watch = new FileWatcher(clock, problems, watchDirectory).watch(reread);
  afterTest(() => watch.close());
  reread();
  return state;
}

const listing = (directory) => (notice) => {
  notice.entries(directory);
  return listDirectory(directory);
};

test("follows a directory that comes late, is made anew, or is renamed away with its parent", async () => {
  const root = scratchDirectory();
  const directory = join(root, "a/b");
  const { sees } = follow(listing(directory));
  for (const replace of [
    () => {},
    () => rmSync(directory, { recursive: true }),
    () => renameSync(join(root, "a"), join(root, "old")),
  ]) {
    replace();
    mkdirSync(directory, { recursive: true });
    await sees([]);
    write(join(directory, "file"));
    await sees(["file"]);
  }
});

test("follows a file's content through a link that is swapped, as in a ConfigMap", async () => {
  const root = scratchDirectory();
  write(join(root, "v1/config"), "one");
  plug(join(root, "data"), "v1");
  const path = plug(join(root, "config"), "data/config");
  const { sees } = follow((notice) => {
    notice.content(path);
    return readText(path);
  });
  write(join(root, "v2/config"), "two");
  renameSync(plug(join(root, "next"), "v2"), join(root, "data"));
  await sees("two");
  write(join(root, "v2/config"), "three");
  await sees("three");
});

test("sees a file come back a moment after it went, though Bun reports only the first", async () => {
  const root = scratchDirectory();
  const events = [];
  const { sees } = follow(listing(root), (directory, listener) => {
    if (directory === root) events.push(() => listener("rename", "socket"));
    return { on() {}, close() {} };
  });
  events[0]();
  write(join(root, "socket"));
  await sees(["socket"]);
});

test("a loop of links is a dead end, not a hang", () => {
  const root = scratchDirectory();
  plug(join(root, "a"), "b");
  plug(join(root, "b"), "a");
  expect(follow(listing(join(root, "a"))).value).toEqual([]);
});

test("with no inotify instance to be had, it polls and says so once", () => {
  const root = scratchDirectory();
  const state = follow(listing(root), () => {
    throw Object.assign(new Error("watch"), { code: "EMFILE" });
  });
  write(join(root, "file"));
  state.clock.advance(500);
  expect(state.value).toEqual(["file"]);
  state.clock.advance(5000);
  expect(state.lines).toEqual([expect.stringMatching(/too many open files; polling every 500 ms/)]);
});
