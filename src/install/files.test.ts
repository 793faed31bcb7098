import { expect, test } from "bun:test";
import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { loadConfig } from "../config/load.ts";
import { cli, plug, scratchDirectory, write } from "../testing/fixtures.ts";
import { adoptEarlierInstall, OVERWRITTEN_MARK, removeAdoptionLinks } from "./adopt.ts";
import { installFiles, putExecutable, putUnits, removeFiles } from "./files.ts";
import { findLayout, PACKAGE_MARK } from "./layout.ts";

function image(prefix) {
  const root = scratchDirectory();
  const executable = write(join(scratchDirectory(), "devplugd"), "the program");
  const files = () =>
    readdirSync(root, { recursive: true, withFileTypes: true })
      .filter((entry) => !entry.isDirectory())
      .map((entry) => join(entry.parentPath, entry.name).slice(root.length))
      .sort();
  const layout = { root, prefix };
  const install = (beforeKubelet) => [...putExecutable(layout, executable), ...installFiles(layout, beforeKubelet)];
  return { root, files, layout, install };
}

test("an image gets the executable, an enabled unit that needs no shell, and a valid config", async () => {
  const { root, install } = image("/usr");
  install();
  expect(statSync(join(root, "usr/bin/devplugd")).mode & 0o777).toBe(0o755);
  const unit = readlinkSync(join(root, "etc/systemd/system/multi-user.target.wants/devplugd.service"));
  expect(unit).toBe("/usr/lib/systemd/system/devplugd.service");
  const commands = readFileSync(join(root, unit), "utf8").match(/^ExecStart.*/gm);
  expect(commands).toEqual([
    "ExecStartPre=-+/usr/bin/devplugd wait-kubelet --unless-held",
    "ExecStart=/usr/bin/devplugd run",
  ]);
  expect((await loadConfig(join(root, "etc/devplugd/config.yaml"))).resources).toEqual([]);
});

test("installing again keeps the config and the before-kubelet drop-in; uninstalling keeps only the config", () => {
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

test("the controller's unit is installed but not enabled, and a hand-written one is left alone", () => {
  const { root, layout, install, files } = image("/usr/local");
  const unit = "/etc/systemd/system/devplugd-akri-controller.service";
  install();
  expect(files().filter((file) => file.includes("akri"))).toEqual([unit]);
  write(join(root, unit), "# mine");
  install();
  removeFiles(layout);
  expect(readFileSync(join(root, unit), "utf8")).toBe("# mine");
});

function unpackPackage(root) {
  write(join(root, PACKAGE_MARK), "deb\n");
  write(join(root, "usr/bin/devplugd"), "the packaged program");
  putUnits({ root, prefix: "/usr" });
  return findLayout(root, undefined);
}

test.each([true, false])("a package adopts an install under another prefix (enabled: %p)", (enabled) => {
  const { root, install, files } = image("/opt/devplugd");
  const link = "/etc/systemd/system/multi-user.target.wants/devplugd.service";
  install(true);
  if (!enabled) rmSync(join(root, link));
  adoptEarlierInstall(unpackPackage(root));
  expect(files().filter((file) => file.startsWith("/etc/systemd"))).toEqual([
    "/etc/systemd/system/devplugd.service.d/before-kubelet.conf",
    ...(enabled ? [link] : []),
  ]);
  if (enabled) expect(readlinkSync(join(root, link))).toBe("/usr/lib/systemd/system/devplugd.service");
  expect(readlinkSync(join(root, "opt/devplugd/bin/devplugd"))).toBe("/usr/bin/devplugd");
  removeAdoptionLinks(findLayout(root, undefined));
  expect(files()).not.toContain("/opt/devplugd/bin/devplugd");
});

test("a package does not link over its own executable, where /bin is /usr/bin", () => {
  const { root, install } = image("/");
  mkdirSync(join(root, "usr/bin"), { recursive: true });
  symlinkSync("usr/bin", join(root, "bin"));
  install();
  write(join(root, OVERWRITTEN_MARK));
  expect(adoptEarlierInstall(unpackPackage(root)).found).toBe(true);
  expect(lstatSync(join(root, "usr/bin/devplugd")).isFile()).toBe(true);
});

test.each([
  ["devplugd-akri-controller", "akri-controller --kubeconfig %d/kubeconfig"],
  ["devplugd", "run --config /srv/devices.yaml"],
])("a hand-written %s unit stays, and runs the package's executable", (name, args) => {
  const { root, files } = image("/usr/local");
  const unit = `/etc/systemd/system/${name}.service`;
  write(join(root, unit), `ExecStart=/usr/local/bin/devplugd ${args}\n`);
  write(join(root, "usr/local/bin/devplugd"), "the old program");
  expect(adoptEarlierInstall(unpackPackage(root)).found).toBe(true);
  expect(readlinkSync(join(root, "usr/local/bin/devplugd"))).toBe("/usr/bin/devplugd");
  expect(files()).toContain(unit);
});

test("uninstall refuses to remove a package's files, under any prefix", async () => {
  const { root, files } = image("/usr");
  expect(adoptEarlierInstall(unpackPackage(root))).toEqual({ changes: [], found: false });
  const before = files();
  for (const flags of [[], ["--prefix", "/usr"], ["--prefix", "/usr/local"]]) {
    const { status, stderr } = await cli("uninstall", "--root", root, ...flags);
    expect([status, stderr]).toEqual([2, expect.stringContaining("installed from its .deb")]);
  }
  expect(files()).toEqual(before);
});
