import { expect, test } from "bun:test";
import { noticeNothing } from "../runtime/file-watcher.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { Scanner } from "./scanner.ts";

function start(scan) {
  const [clock, results, errors] = [new FakeClock(), [], []];
  const files = { watch: () => ({ track: (read) => read(noticeNothing), close() {} }) };
  const counter = { scans: 0 };
  const scanner = new Scanner((rescan) => ({ scan: () => scan(++counter.scans, rescan) }), {
    ...{ clock, files },
    onResult: (result) => results.push(result),
    onError: (message) => errors.push(message),
  });
  clock.advance(0);
  return { clock, scanner, counter, results, errors };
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
