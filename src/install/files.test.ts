import { expect, test } from "bun:test";
import { readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { join } from "node:path";
import { loadConfig } from "../config/load.ts";
import { cli, plug, scratchDirectory, write } from "../testing/fixtures.ts";
import { layOut, putExecutable, removeFiles } from "./files.ts";

function image(prefix) {
  const root = scratchDirectory();
  const executable = write(join(scratchDirectory(), "devplugd"), "the program");
  const files = () =>
    readdirSync(root, { recursive: true, withFileTypes: true })
      .filter((entry) => !entry.isDirectory())
      .map((entry) => join(entry.parentPath, entry.name).slice(root.length))
      .sort();
  const layout = { root, prefix };
  const install = (early) => [...putExecutable(layout, executable), ...layOut(layout, early)];
  return { root, files, layout, install };
}

test("an image gets the executable, an enabled unit that needs no shell, and a valid config", () => {
  const { root, install } = image("/usr");
  install();
  expect(statSync(join(root, "usr/bin/devplugd")).mode & 0o777).toBe(0o755);
  const unit = readlinkSync(join(root, "etc/systemd/system/multi-user.target.wants/devplugd.service"));
  expect(unit).toBe("/usr/lib/systemd/system/devplugd.service");
  const commands = readFileSync(join(root, unit), "utf8").match(/^ExecStart.*/gm);
  expect(commands).toEqual([
    "ExecStartPre=-/usr/bin/devplugd wait-kubelet --unless-held",
    "ExecStart=/usr/bin/devplugd run",
  ]);
  expect(loadConfig(join(root, "etc/devplugd/config.yaml")).resources).toEqual([]);
});

test("installing again keeps the config and the choice of early start; uninstalling keeps only the config", () => {
  const { root, layout, install, files } = image("/opt/devplugd");
  const config = write(join(root, "etc/devplugd/config.yaml"), "# mine");
  install(true);
  expect(install()).toEqual([]);
  expect(files()).toContain("/etc/systemd/system/devplugd.service.d/before-kubelet.conf");
  expect(install(false)).toEqual([expect.stringMatching(/^Removed .*before-kubelet.conf$/)]);
  removeFiles(layout);
  expect(removeFiles(layout)).toEqual([]);
  expect(files()).toEqual(["/etc/devplugd/config.yaml"]);
  expect(readFileSync(config, "utf8")).toBe("# mine");
});

test.each(["relative", "/opt/a b", "/opt/%h"])("the prefix %j is refused", async (prefix) => {
  const { status, stderr } = await cli("install", "--root", scratchDirectory(), "--prefix", prefix);
  expect([status, stderr]).toEqual([2, expect.stringContaining("--prefix must be")]);
});

test("a link that leads out of the image is not followed", () => {
  const { root, install, layout } = image("/usr/local");
  const outside = scratchDirectory();
  plug(join(root, "usr/local"), outside);
  expect(install).toThrow("leads out of");
  expect(() => removeFiles(layout)).toThrow("leads out of");
  expect(readdirSync(outside)).toEqual([]);
});

test("another prefix than the installed one is refused", async () => {
  const { root, install } = image("/usr");
  install();
  const { status, stderr } = await cli("uninstall", "--root", root);
  expect([status, stderr]).toEqual([2, expect.stringContaining("give --prefix /usr")]);
  expect((await cli("uninstall", "--root", root, "--prefix", "/usr")).status).toBe(0);
});
