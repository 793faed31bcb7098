import { expect, test } from "bun:test";
import { readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterTest, scratchDirectory, write } from "../testing/fixtures.ts";
import { isServed, listen } from "./unix-socket.ts";

async function listenOn(path) {
  const listener = await listen(path, (socket) => socket.destroy());
  afterTest(() => listener.close());
  return listener;
}

test("an old instance that exits leaves its successor's socket alone", async () => {
  const path = join(scratchDirectory(), "a.sock");
  const old = await listenOn(path);
  rmSync(path);
  await listenOn(path);
  expect(old.isReachable()).toBe(false);
  old.close();
  expect(await isServed(path)).toBe(true);
});

test("only its owner can open a socket, and no passing name is left", async () => {
  const directory = scratchDirectory();
  await listenOn(join(directory, "a.sock"));
  expect(statSync(join(directory, "a.sock")).mode & 0o777).toBe(0o600);
  expect(readdirSync(directory)).toEqual(["a.sock"]);
});

test("a live socket, another kind of file and an overlong path are each refused by name", async () => {
  const directory = scratchDirectory();
  await listenOn(join(directory, "live.sock"));
  await expect(listenOn(join(directory, "live.sock"))).rejects.toThrow("another process is serving it");
  await expect(listenOn(write(join(directory, "file.sock")))).rejects.toThrow("not a socket");
  await expect(listenOn(join(directory, "x".repeat(100)))).rejects.toThrow("limited to 107 bytes");
});
