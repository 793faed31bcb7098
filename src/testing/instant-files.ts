import { spyOn } from "bun:test";
import fs from "node:fs";
import * as promises from "node:fs/promises";
import { afterTest } from "./fixtures.ts";

const CALLS = "lstat mkdir readFile readdir readlink realpath rename rm rmdir stat symlink unlink".split(" ");

/** Makes file calls settle as microtasks until the test ends, so that a fake clock's `advance` also finishes them. */
export function useInstantFiles() {
  const spies = CALLS.map((name) =>
    spyOn(promises, name).mockImplementation(async (...args) => fs[`${name}Sync`](...args)),
  );
  const open = async (...args) => {
    const file = fs.openSync(...args);
    return {
      writeFile: async (content) => fs.writeFileSync(file, content),
      chmod: async (mode) => fs.fchmodSync(file, mode),
      sync: async () => {},
      close: async () => fs.closeSync(file),
    };
  };
  spies.push(spyOn(promises, "open").mockImplementation(open));
  afterTest(() => {
    for (const spy of spies) spy.mockRestore();
  });
}
