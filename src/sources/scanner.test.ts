import { expect, test } from "bun:test";
import { join } from "node:path";
import { systemClock } from "../runtime/clock.ts";
import { FileWatcher, noticeNothing } from "../runtime/file-watcher.ts";
import { listDirectory, stat } from "../runtime/files.ts";
import { eventually } from "../testing/eventually.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { afterTest, plug, recordLog, scratchDirectory } from "../testing/fixtures.ts";
import { Scanner } from "./scanner.ts";

function start(scan) {
  const [clock, results, errors] = [new FakeClock(), [], []];
  const files = {
    watch(onChange) {
      files.change = onChange;
      return { track: (read) => read(noticeNothing), close() {} };
    },
  };
  const counter = { scans: 0 };
  const scanner = new Scanner((rescan) => ({ scan: () => scan(++counter.scans, rescan) }), {
    ...{ clock, files },
    onResult: (result) => results.push(result),
    onError: (message) => errors.push(message),
  });
  clock.advance(0);
  return { clock, files, scanner, counter, results, errors };
}

test("a scan that hangs is reported, is not joined by a second, and counts when it ends", () => {
  const first = Promise.withResolvers();
  const { clock, scanner, counter, results, errors } = start((number) => (number === 1 ? first.promise : number));
  scanner.rescan();
  clock.advance(600_000);
  expect([counter.scans, results, errors]).toEqual([1, [], ["the scan has not finished in 60 s"]]);
  first.resolve(1);
  clock.advance(0);
  expect(results).toEqual([1, 2]);
});

test("a source that asks for a scan and then throws is retried with backoff", () => {
  const { clock, counter, results } = start((number, rescan) => {
    if (number > 3) return number;
    rescan();
    throw new Error("broken");
  });
  expect(counter.scans).toBe(1);
  clock.advance(1000);
  expect(results).toEqual([4]);
});

test("the result of a scan that outlasts its scanner is dropped", () => {
  const scan = Promise.withResolvers();
  const { clock, scanner, results, errors } = start(() => scan.promise);
  scanner.close();
  scan.resolve(1);
  clock.advance(600_000);
  expect([results, errors]).toEqual([[], []]);
});

test("a lone file event is scanned at once, and those that closely follow a scan share the next", () => {
  const { clock, files, counter } = start((number) => (number === 1 ? number : clock.sleep(10)));
  files.change();
  clock.advance(0);
  expect(counter.scans).toBe(2);
  clock.advance(10);
  for (let event = 0; event < 9; event++) {
    files.change();
    clock.advance(1);
  }
  expect(counter.scans).toBe(2);
  clock.advance(1000);
  expect(counter.scans).toBe(3);
  files.change();
  clock.advance(0);
  expect(counter.scans).toBe(4);
});

test("a burst of real file events costs a few scans, and the last one sees everything", async () => {
  const [directory, results] = [scratchDirectory(), []];
  const scan = async (notice) => {
    await notice.entries(directory);
    return listDirectory(directory).filter((name) => stat(join(directory, name))).length;
  };
  const files = new FileWatcher(systemClock, recordLog().problems);
  const scanner = new Scanner(() => ({ scan }), { clock: systemClock, files, onResult: (one) => results.push(one) });
  afterTest(() => scanner.close());
  await eventually(() => expect(results).toEqual([0]));
  for (let number = 0; number < 500; number++) plug(join(directory, `tty${number}`));
  await eventually(() => expect(results.at(-1)).toBe(500));
  // Its event comes after all the others.
  plug(join(directory, "last"));
  await eventually(() => expect(results.at(-1)).toBe(501));
  await Bun.sleep(50);
  expect(results.length).toBeLessThan(20);
});
