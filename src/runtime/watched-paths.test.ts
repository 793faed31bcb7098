import { expect, test } from "bun:test";
import { mkdirSync, realpathSync, symlinkSync } from "node:fs";
import { scratchDirectory } from "../testing/fixtures.ts";
import { WatchedPaths } from "./watched-paths.ts";

test("a changed entry is named only if its directory is listed under one path", async () => {
  const root = realpathSync(scratchDirectory());
  const directory = `${root}/real`;
  mkdirSync(directory);
  symlinkSync(directory, `${root}/link`);
  const paths = new WatchedPaths(async () => {});
  await paths.entries(directory);
  expect(paths.changeFor(directory, "rename", "a")).toEqual({ directory, name: "a" });
  await paths.entries(`${root}/link`);
  expect(paths.changeFor(directory, "rename", "a")).toBeUndefined();
});
