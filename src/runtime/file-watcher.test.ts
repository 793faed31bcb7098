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
  const state = { clock, lines, reads: 0, sees: (value) => eventually(() => expect(state.value).toEqual(value)) };
  const reread = () => {
    state.value = watch.track(read);
    state.reads++;
    state.afterRead?.();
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
  const state = follow(listing(root), (directory, listener) => {
    if (directory === root) events.push(() => listener("rename", "socket"));
    return { on() {}, close() {} };
  });
  await eventually(() => expect(state.reads).toBe(2));
  state.afterRead = () => write(join(root, "socket"));
  events[0]();
  await state.sees(["socket"]);
});

test("a read may name a path after an await, and one that waits for its watch is not called again", async () => {
  const root = scratchDirectory();
  const changes = [];
  const watch = new FileWatcher(new FakeClock(), recordLog().problems).watch((change) => changes.push(change));
  afterTest(() => watch.close());
  await watch.track(async (notice) => {
    await Bun.sleep(1);
    await notice.entries(root);
  });
  plug(join(root, "file"));
  await eventually(() => expect(changes).toEqual([{ directory: root, name: "file" }]));
});

test("a loop of links is a dead end, not a hang", async () => {
  const root = scratchDirectory();
  plug(join(root, "a"), "b");
  plug(join(root, "b"), "a");
  const state = follow(listing(join(root, "a")));
  await eventually(() => expect([state.reads, state.value]).toEqual([2, []]));
});

test("with no inotify instance to be had, it polls and says so once", async () => {
  const root = scratchDirectory();
  const state = follow(listing(root), () => {
    throw Object.assign(new Error("watch"), { code: "EMFILE" });
  });
  await eventually(() => expect(state.reads).toBe(2));
  write(join(root, "file"));
  state.clock.advance(500);
  expect(state.value).toEqual(["file"]);
  state.clock.advance(5000);
  expect(state.lines).toEqual([expect.stringMatching(/too many open files; polling every 500 ms/)]);
});

test("keeps nothing of the reads before the last", async () => {
  const directory = scratchDirectory();
  const watch = new FileWatcher(new FakeClock(), recordLog().problems).watch(() => {});
  afterTest(() => watch.close());
  const reads = [];
  for (let count = 0; count < 100; count++) {
    await watch.track((notice) => {
      reads.push(new WeakRef(notice));
      return notice.entries(directory);
    });
    await Bun.sleep(0);
  }
  Bun.gc(true);
  // The collector is conservative, so a stray pointer on the stack may keep a few.
  expect(reads.filter((read) => read.deref()).length).toBeLessThan(10);
});
