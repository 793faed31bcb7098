import { describe, expect, test } from "bun:test";
import { readdirSync, readFileSync, renameSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { afterTest, scratchDirectory, write } from "../testing/fixtures.ts";
import { configFilesOrigin, loadSettings } from "./load.ts";
import { loadAtStart } from "./origin.ts";
import { selectConfig } from "./selection.ts";

const BROKEN = "resourcs: []";
const KEPT = "the last good config stays in use";
const LEFT_OUT = "this file's resources are not offered";

/** A file that defines these resources. `x2` is x with two replicas. */
function defining(...names) {
  const resourceOf = ([name, replicas = 1]) => ({ name: `a.com/${name}`, paths: "/dev/null", replicas });
  return JSON.stringify({ resources: names.map(resourceOf) });
}
const textsOf = (files) => Object.entries(files).map(([name, text]) => ({ file: `/${name}`, text }));
const namesOf = ({ config }) =>
  config.resources.map(({ name, replicas }) => `${name.slice(-1)}${replicas > 1 ? replicas : ""}`).join(" ");

describe("each file is judged alone", () => {
  const [x, y, z] = [defining("x"), defining("y"), defining("z")];
  test.each([
    ["a broken file keeps its last good text", { a: x, b: y }, { a: defining("x2"), b: BROKEN }, "x2 y", { b: KEPT }],
    ["a file that was never good is left out", { b: y }, { a: BROKEN, b: defining("y2") }, "y2", { a: LEFT_OUT }],
    ["a deleted file is gone, while another is broken", { a: x, b: y }, { a: BROKEN }, "x", { a: KEPT }],
    ["an emptied file keeps its text", { a: x, b: y }, { a: "", b: z }, "x z", { a: KEPT }],
    ["a new file loses a clash", { b: x }, { a: defining("x2", "y"), b: x }, "x", { a: LEFT_OUT }],
    ["so does the edit that brings it", { a: x, b: y }, { a: defining("y2"), b: defining("y3") }, "x y3", { a: KEPT }],
    ["of two new files, the later loses", {}, { a: x, b: defining("x2"), c: z }, "x z", { b: LEFT_OUT }],
    ["a file may clash with itself", { a: x }, { a: defining("x", "x2"), b: y }, "x y", { a: KEPT }],
    ["two files may swap beside a clash", { a: x, b: y }, { a: y, b: x, c: defining("x2") }, "y x", { c: LEFT_OUT }],
    [
      "a resource may leave a broken file",
      { a: defining("x", "y") },
      { a: BROKEN, b: defining("y2") },
      "x y2",
      { a: KEPT },
    ],
    [
      "a rejected stored text costs one file",
      { a: "old: 1", b: y },
      { a: BROKEN, b: BROKEN },
      "y",
      { a: "rejects", b: KEPT },
    ],
  ])("%s", (_, before, now, served, broken) => {
    const selection = selectConfig(textsOf(now), textsOf(before));
    expect(namesOf(selection)).toBe(served);
    expect(selection.broken).toEqual(
      Object.entries(broken).map(([name, consequence]) => ({
        error: expect.stringMatching(`^/${name}`),
        consequence: expect.stringContaining(consequence),
      })),
    );
    // A restart, which has only the stored texts to go by, comes to the same result.
    expect(selectConfig(textsOf(now), selection.lastGood)).toEqual(selection);
  });

  test("a file that was never good still gives the paths and credentials that the others need", () => {
    const main = `kubelet: {rootDir: /k}\nkubeconfig: /c\nlisten: ":80"\n${BROKEN}`;
    const { config } = selectConfig(textsOf({ a: main, b: y }), []);
    expect(config).toMatchObject({ kubelet: { rootDir: "/k" }, kubeconfig: "/c", listen: undefined });
  });
});

describe("at a start", () => {
  /** A config of two files, with its own state directory, that an agent has stored. */
  async function stored(root = scratchDirectory(), name = "etc", resource = "x") {
    const path = (file) => join(root, name, file);
    const directories = { state: join(root, "state"), runtime: join(root, "run") };
    write(path("config.yaml"), `${JSON.stringify({ directories })}\n---\n${defining(resource)}`);
    write(path("conf.d/extra.yaml"), defining("y"));
    const { INVOCATION_ID } = process.env;
    afterTest(() => (INVOCATION_ID ? Object.assign(process.env, { INVOCATION_ID }) : delete process.env.INVOCATION_ID));
    process.env.INVOCATION_ID = "set by systemd";
    const origin = configFilesOrigin(path("config.yaml"), join(root, "default-state"));
    await origin.store.save(directories.state, (await loadAtStart(origin)).lastGood);
    return { root, path, directories, start: () => loadAtStart(origin) };
  }

  function replaceWithLink(path, target = "/nowhere") {
    rmSync(path, { recursive: true });
    symlinkSync(target, path);
  }

  test.each([
    ["a drop-in is broken", (path) => write(path("conf.d/extra.yaml"), BROKEN)],
    ["a drop-in is a dangling link", (path) => replaceWithLink(path("conf.d/extra.yaml"))],
    ["a drop-in is empty", (path) => write(path("conf.d/extra.yaml"), "")],
    ["the file that names the state directory is broken", (path) => write(path("config.yaml"), "directories: [")],
    ["that file is a dangling link", (path) => replaceWithLink(path("config.yaml"))],
    ["that file is a directory", (path) => replaceWithLink(path("config.yaml"), "/")],
    ["that file is empty", (path) => write(path("config.yaml"), "")],
    ["conf.d is a dangling link", (path) => replaceWithLink(path("conf.d"))],
    ["the whole directory is gone", (path) => renameSync(path(""), `${path("")}.moved`)],
  ])("the stored texts are served when %s", async (_, damage) => {
    const { path, start, directories } = await stored();
    damage(path);
    const selection = await start();
    expect([namesOf(selection), selection.config.directories]).toMatchObject(["x y", directories]);
    expect(selection.broken).not.toBeEmpty();
  });

  test.each(["conf.d/extra.yaml", "conf.d"])("%s stays deleted, also while the main file is broken", async (file) => {
    const { path, start } = await stored();
    rmSync(path(file), { recursive: true });
    write(path("config.yaml"), BROKEN);
    expect(namesOf(await start())).toBe("x");
  });

  test("configs that share a state directory keep their own texts, which only root can read", async () => {
    const one = await stored();
    const other = await stored(one.root, "other", "z");
    for (const { path } of [one, other]) write(path("config.yaml"), BROKEN);
    expect([namesOf(await one.start()), namesOf(await other.start())]).toEqual(["x y", "z y"]);
    const files = readdirSync(join(one.root, "state/configs")).map((name) => join(one.root, "state/configs", name));
    expect(files.map((file) => statSync(file).mode & 0o777)).toEqual([0o600, 0o600]);
    expect(JSON.parse(readFileSync(files[0], "utf8")).version).toBe(1);
  });

  test.each(["{", '{"version": 2}'])("the stored file %s costs only the broken file's resources", async (content) => {
    const { root, path, start } = await stored();
    for (const name of readdirSync(join(root, "state/configs"))) write(join(root, "state/configs", name), content);
    write(path("conf.d/extra.yaml"), BROKEN);
    expect(namesOf(await start())).toBe("x");
  });

  test("commands look for the agent where the last good text put it", async () => {
    const { path, directories } = await stored();
    write(path("config.yaml"), JSON.stringify({ directories: { state: directories.state, runtme: "/x" } }));
    expect((await loadSettings(path("config.yaml"))).directories).toMatchObject(directories);
  });
});
