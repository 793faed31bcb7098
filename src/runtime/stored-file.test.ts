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

test("a file that is cut short or holds other JSON is damaged, and never gives a part", async () => {
  const path = newPath();
  await new StoredFile(path, Pets).save(CONTENT);
  expect((await new StoredFile(path, Pets).read()).content).toEqual(CONTENT);
  const whole = readFileSync(path, "utf8").trim();
  const cuts = fc.nat(whole.length - 1).map((length) => whole.slice(0, length));
  const others = fc.jsonValue().map((pets) => JSON.stringify({ version: 1, pets }));
  const property = fc.asyncProperty(fc.oneof(cuts, others, fc.json()), async (text) => {
    const { content, readError } = await new StoredFile(write(path, text), Pets).read();
    expect([content, readError]).toEqual([
      undefined,
      { kind: "damaged", message: `cannot read ${path}: it is damaged` },
    ]);
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test.each([
  ["{", ["pets.json", "pets.json.damaged"]],
  ['{"version":2}', ["pets.json"]],
])("saving does not lose %s", async (text, names) => {
  const path = write(newPath(), text);
  await new StoredFile(path, Pets).save(CONTENT);
  expect(readdirSync(dirname(path)).sort()).toEqual(names);
  expect(readFileSync(join(dirname(path), names.at(-1)), "utf8")).toBe(text);
});

test("a file that cannot be read is not taken for an absent or a damaged one", async () => {
  const path = newPath();
  expect((await new StoredFile(path, Pets).read()).readError).toBeUndefined();
  mkdirSync(path);
  expect((await new StoredFile(path, Pets).read()).readError.kind).toBe("unreadable");
});

test("the same content is not written again, unless the file was removed", async () => {
  const file = new StoredFile(newPath(), Pets);
  await file.save(CONTENT);
  const { ino } = statSync(file.path);
  await file.save(CONTENT);
  expect(statSync(file.path).ino).toBe(ino);
  await file.remove();
  await file.save(CONTENT);
  expect((await new StoredFile(file.path, Pets).read()).content).toEqual(CONTENT);
});

test.each([
  [false, 0o600],
  [true, 0o644],
])("isPublic: %p gives the mode %d", async (isPublic, mode) => {
  const file = new StoredFile(newPath(), Pets, { isPublic });
  await file.save(CONTENT);
  expect(statSync(file.path).mode & 0o777).toBe(mode);
});
