import { expect, test } from "bun:test";
import { mkdirSync, readdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import * as fc from "fast-check";
import * as v from "valibot";
import { scratchDirectory, write } from "../testing/fixtures.ts";
import { StoredFile } from "./stored-file.ts";

const Pets = v.object({ pets: v.array(v.object({ name: v.string() })), indoors: v.boolean() });
const CONTENT = { pets: [{ name: "cat" }], indoors: true };
const newPath = () => join(scratchDirectory(), "pets.json");

test("a file that is cut short or holds other JSON is damaged, and never gives a part", () => {
  const path = newPath();
  new StoredFile(path, Pets).save(CONTENT);
  expect(new StoredFile(path, Pets).content).toEqual(CONTENT);
  const whole = readFileSync(path, "utf8").trim();
  const cuts = fc.nat(whole.length - 1).map((length) => whole.slice(0, length));
  const others = fc.jsonValue().map((pets) => JSON.stringify({ version: 1, pets }));
  const property = fc.property(fc.oneof(cuts, others, fc.json()), (text) => {
    const { content, readError } = new StoredFile(write(path, text), Pets);
    expect([content, readError]).toEqual([
      undefined,
      { kind: "damaged", message: `cannot read ${path}: it is damaged` },
    ]);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test.each([
  ["{", ["pets.json", "pets.json.damaged"]],
  ['{"version":2}', ["pets.json"]],
])("saving does not lose %s", (text, names) => {
  const path = write(newPath(), text);
  new StoredFile(path, Pets).save(CONTENT);
  expect(readdirSync(dirname(path)).sort()).toEqual(names);
  expect(readFileSync(join(dirname(path), names.at(-1)), "utf8")).toBe(text);
});

test("a file that cannot be read is not taken for an absent or a damaged one", () => {
  const path = newPath();
  expect(new StoredFile(path, Pets).readError).toBeUndefined();
  mkdirSync(path);
  expect(new StoredFile(path, Pets).readError.kind).toBe("unreadable");
});

test("the same content is not written again, unless the file was removed", () => {
  const file = new StoredFile(newPath(), Pets);
  file.save(CONTENT);
  const { ino } = statSync(file.path);
  file.save(CONTENT);
  expect(statSync(file.path).ino).toBe(ino);
  file.remove();
  file.save(CONTENT);
  expect(new StoredFile(file.path, Pets).content).toEqual(CONTENT);
});

test.each([
  [false, 0o600],
  [true, 0o644],
])("isPublic: %p gives the mode %d", (isPublic, mode) => {
  const file = new StoredFile(newPath(), Pets, { isPublic });
  file.save(CONTENT);
  expect(statSync(file.path).mode & 0o777).toBe(mode);
});
