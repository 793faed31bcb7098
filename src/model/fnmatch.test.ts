import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { compileFnmatch } from "./fnmatch.ts";

test.each([
  ["tty*", "ttyUSB0", true],
  ["*/usb1/*", "/devices/pci/usb1/1-1/x", true],
  ["*", ".hidden", true],
  ["?*", "", false],
  ["sd[!a]", "sdb", true],
  ["sd[!a]", "sda", false],
  ["sd[^a]", "sdb", true],
  ["video[0-9]*", "video12", true],
  ["[]a]", "]", true],
  ["[a-]", "-", true],
  ["[[:digit:]]x", "7x", true],
  ["[", "[", true],
  ["[]", "[]", true],
  ["\\*", "*", true],
  ["\\*", "a", false],
  ["{a,b}*", "a", false],
  ["a.c*", "abc", false],
  ["?", "😀", true],
])("%j against %j is %j", (pattern, text, expected) => {
  expect(compileFnmatch(pattern)(text)).toBe(expected);
});

test("agrees with the equivalent regular expression", async () => {
  const PARTS = { a: "a", b: "b", "*": ".*", "?": ".", "[!a]": "[^a]", "[a-b]": "[a-b]" };
  const pattern = fc.array(fc.constantFrom(...Object.keys(PARTS)), { maxLength: 6 });
  const property = fc.property(pattern, fc.stringMatching(/^[ab/]{0,7}$/), (parts, text) => {
    const expression = new RegExp(`^${parts.map((part) => PARTS[part]).join("")}$`);
    expect(compileFnmatch(parts.join(""))(text)).toBe(expression.test(text));
  });
  await fc.assert(property, { seed: 1, numRuns: 2000 });
});

test("a pattern that would make a backtracking matcher run for ever comes to an end", () => {
  expect(compileFnmatch(`${"*a".repeat(200)}b`)("a".repeat(2000))).toBe(false);
});
