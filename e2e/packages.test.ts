import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { chmodSync, cpSync, existsSync, lstatSync, mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { $ } from "bun";
import { eventually } from "../src/testing/eventually.ts";
import { write } from "../src/testing/fixtures.ts";
import { tokenOf, writeKubeconfig } from "./rig/api.ts";
import { Cluster } from "./rig/cluster.ts";
import { withOldSystemctl } from "./rig/old-systemctl.ts";
import { Pod } from "./rig/pods.ts";
import { CHECKOUT, copyLibraries, GIT, OWN_ARCHITECTURE, Release } from "./rig/release.ts";

const CONFIG = "/etc/devplugd/config.yaml";
const CONTROLLER = "devplugd-akri-controller";
const FUSE = "example.com/fuse";
const FUSE_CONFIG = `# Mine.\nresources: [{ name: ${FUSE}, paths: [/dev/fuse] }]\n`;
const VENDOR = "generic-device-plugin";
const VENDOR_RESOURCE = "example.org/null";

let cluster: Cluster;
let release: Release;
let tarball: string;
let newerDeb: string;

beforeAll(async () => {
  release = await Release.build("--arch", OWN_ARCHITECTURE, "--format", "tar", "deb", "rpm");
  tarball = await release.unpack();
  newerDeb = release.path("newer.deb");
  const tree = release.path("newer");
  await $`dpkg-deb --raw-extract ${release.deb()} ${tree}`;
  await $`sed -i ${"s/^Version: .*/&+1/"} ${tree}/DEBIAN/control`;
  await $`dpkg-deb -Znone --build ${tree} ${newerDeb}`.quiet();
  cluster = await Cluster.up();
}, 600_000);
afterAll(async () => {
  await cluster?.down();
  release?.remove();
});

const dpkg = (...args) => cluster.run("dpkg", "--force-unsafe-io", "--no-triggers", ...args);
// This machine's packages are not in rpm's database, and Debian keeps that outside the rig.
const rpm = (...args) => cluster.run("rpm", "--dbpath", "/var/lib/rpm", "--nodeps", ...args);
const read = (path) => readFileSync(cluster.path(path), "utf8");
const isThere = (path) => lstatSync(cluster.path(path), { throwIfNoEntry: false }) !== undefined;
const pidOf = (unit) => cluster.unitProperty(unit, "MainPID");
/** Ends in "(deleted)" for a process that an upgrade has left behind. */
const programOf = async (unit) => cluster.run("readlink", `/proc/${await pidOf(unit)}/exe`);
const stateOf = async (unit) =>
  `${await cluster.unitProperty(unit, "UnitFileState")} ${await cluster.unitProperty(unit, "ActiveState")}`;

async function expectServedBy(program) {
  expect(await programOf("devplugd")).toBe(program);
  await cluster.untilHeld(FUSE, ["fuse"]);
  expect(await cluster.allocate("example.com-fuse.sock", ["fuse"])).toMatchObject({
    devices: ["/dev/fuse:/dev/fuse:rw"],
  });
}

async function expectGone() {
  expect(cluster.sockets()).toEqual([]);
  expect(cluster.sockets("/run/devplugd/agents")).toEqual([]);
  for (const unit of ["devplugd", CONTROLLER]) expect(await cluster.unitProperty(unit, "LoadState")).toBe("not-found");
  const left = await cluster.run(
    "find",
    "/etc/systemd",
    "/usr/lib/systemd",
    "/usr/bin",
    "/usr/local/bin",
    "-name",
    "*devplugd*",
  );
  expect(left).toBe("");
}

describe("the .deb", () => {
  let pod: Pod;

  test("starts the agent, and not the controller, and a pod gets a device", async () => {
    await dpkg("--install", release.deb());
    expect(await stateOf("devplugd")).toBe("enabled active");
    expect(await stateOf(CONTROLLER)).toBe("disabled inactive");
    expect(read(CONFIG)).toContain("version: 1");
    cluster.write(CONFIG, FUSE_CONFIG);
    await expectServedBy("/usr/bin/devplugd");
    pod = await Pod.start(cluster, "holder", { [FUSE]: 1 });
    expect(await pod.sh("exec 3<>/dev/fuse && stat -c %t:%T /dev/fuse")).toBe("a:e5");
  });

  test("keeps install and uninstall off its files", async () => {
    const other = release.path("other");
    await $`cp ${tarball}/devplugd ${other} && truncate -s +1 ${other}`;
    for (const command of [
      [other, "install"],
      ["devplugd", "uninstall"],
    ]) {
      expect(await cluster.attempt(...command)).toMatchObject({
        status: 2,
        stderr: expect.stringContaining("apt remove devplugd"),
      });
    }
  });

  test("runs its controller, takes over a plugin's unit and starts early, all on request", async () => {
    await cluster.run("sh", "-c", "devplugd manifests akri | kubectl apply -f -");
    const token = await tokenOf(cluster, CONTROLLER);
    await writeKubeconfig(cluster, "/etc/devplugd/akri-controller.kubeconfig", { token });
    await cluster.systemctl("enable", "--now", CONTROLLER);

    cluster.write(`/opt/${VENDOR}`, "#!/bin/sh\nexec sleep infinity\n");
    chmodSync(cluster.path(`/opt/${VENDOR}`), 0o755);
    const flags = `--domain example.org --listen 127.0.0.1:8080 --device '{name: "null", groups: [{paths: [{path: /dev/null}]}]}'`;
    cluster.write(`/usr/lib/systemd/system/${VENDOR}.service`, `[Service]\nExecStart=/opt/${VENDOR} ${flags}\n`);
    await cluster.systemctl("start", VENDOR);
    await cluster.run("devplugd", "install", "--as", VENDOR);
    await cluster.run("devplugd", "install", "--before-kubelet");

    await eventually(async () => expect(await cluster.held(VENDOR_RESOURCE)).toHaveLength(1));
    expect(isThere("/usr/local/bin/devplugd")).toBe(false);
    expect(await dpkg("--verify", "devplugd")).not.toContain("systemd");
  });

  test("leaves units and drop-ins that systemd finds no fault with", async () => {
    const starlingx = readFileSync(`${CHECKOUT}/systemd/starlingx/isolcpu_plugin.service`, "utf8");
    cluster.write("/run/verify/isolcpu_plugin.service", starlingx.replaceAll("/usr/local/bin", "/usr/bin"));
    expect(await cluster.unitProperty("devplugd", "DropInPaths")).toContain("before-kubelet.conf");
    expect(await cluster.unitProperty(VENDOR, "DropInPaths")).toContain("zz-devplugd.conf");
    const units = ["devplugd", CONTROLLER, VENDOR, "/run/verify/isolcpu_plugin"].map((name) => `${name}.service`);
    const verdict = await cluster.attempt(
      "env",
      "SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/systemd/system:/usr/lib/systemd/system",
      "systemd-analyze",
      "verify",
      ...units,
    );
    expect(verdict).toEqual({ status: 0, stdout: "", stderr: "" });
  });

  test("upgrades every unit under a running pod, and disturbs neither that nor the config", async () => {
    const container = () => cluster.run("kubectl", "get", "pod", pod.name, "-o", "jsonpath={..containerID}");
    const before = await container();
    await dpkg("--install", newerDeb);
    await expectServedBy("/usr/bin/devplugd");
    for (const unit of [CONTROLLER, VENDOR]) expect(await programOf(unit)).toBe("/usr/bin/devplugd");
    expect(read(CONFIG)).toBe(FUSE_CONFIG);
    expect(await pod.sh("exec 3<>/dev/fuse && echo open")).toBe("open");
    expect(await container()).toBe(before);
    await cluster.run("kubectl", "delete", "pod", pod.name, "--wait=false");
  });

  test("upgrades on a broken config, leaving the old agent to serve the last good one", async () => {
    cluster.write(CONFIG, "resourcs: []\n");
    expect(await dpkg("--install", newerDeb)).toContain('unknown key "resourcs"');
    await expectServedBy("/usr/bin/devplugd (deleted)");
    cluster.write(CONFIG, FUSE_CONFIG);
  });

  test("adapts every unit to an old systemd", async () => {
    await cluster.run(...withOldSystemctl(cluster, "/usr/bin/devplugd", "package-hook", "upgraded"));
    await expectServedBy("/usr/bin/devplugd");
    for (const unit of ["devplugd", CONTROLLER, VENDOR]) {
      expect(await cluster.unitProperty(unit, "Type")).toBe("simple");
      expect(await cluster.unitProperty(unit, "ActiveState")).toBe("active");
    }
  });

  test("removes itself, leaving no socket, the config, and the plugin its unit", async () => {
    await dpkg("--remove", "devplugd");
    await expectGone();
    expect(read(CONFIG)).toBe(FUSE_CONFIG);
    await eventually(async () => expect(await programOf(VENDOR)).toEndWith("/sleep"));
  });

  test("installed again, serves that config; disabled, stays so through an upgrade", async () => {
    await dpkg("--install", release.deb());
    await expectServedBy("/usr/bin/devplugd");
    await cluster.systemctl("disable", "--now", "devplugd");
    await dpkg("--install", newerDeb);
    expect(await stateOf("devplugd")).toBe("disabled inactive");
  });

  test("is purged with its config and state, but not the operator's credentials", async () => {
    await dpkg("--purge", "devplugd");
    await expectGone();
    expect(readdirSync(cluster.path("/etc/devplugd"))).toEqual(["akri-controller.kubeconfig"]);
    expect(isThere("/var/lib/devplugd")).toBe(false);
  });

  test("over a disabled install under /usr, stays disabled", async () => {
    await cluster.run(`${tarball}/devplugd`, "install", "--root", "/", "--prefix", "/usr");
    await cluster.systemctl("disable", "devplugd");
    await dpkg("--install", release.deb());
    expect(await stateOf("devplugd")).toBe("disabled inactive");
  });

  test("is purged though its executable cannot run, and /etc/devplugd is a link", async () => {
    await cluster.systemctl("enable", "devplugd");
    chmodSync(cluster.path("/usr/bin/devplugd"), 0o644);
    await cluster.run("sh", "-c", "mv /etc/devplugd /opt/config && ln -s /opt/config /etc/devplugd");
    await dpkg("--purge", "devplugd");
    await expectGone();
    rmSync(cluster.path("/etc/devplugd"));
  });
});

describe("outside the checkout, the demo runs and a device is served", () => {
  async function demoAndInstall(executable) {
    expect(await $`${executable} demo`.cwd("/").text()).toContain("leaves 0 sockets");
    cluster.write(CONFIG, FUSE_CONFIG);
    await cluster.run("env", "-C", "/", executable, "install");
    await expectServedBy("/usr/local/bin/devplugd");
    const commit = (await $`${GIT} rev-parse --short=12 HEAD`.cwd(CHECKOUT).text()).trim();
    expect(await cluster.run("devplugd", "--version")).toContain(`+${commit}`);
  }

  async function uninstall() {
    await cluster.run("devplugd", "uninstall");
    await expectGone();
  }

  test("from a clone", async () => {
    const clone = await release.clone("clone");
    await $`${process.execPath} run build`.cwd(clone).quiet();
    await demoAndInstall(`${clone}/dist/devplugd`);
    await uninstall();
  });

  test("from `bun add` of a git URL", async () => {
    const project = release.path("project");
    write(`${project}/package.json`, "{}");
    await $`${process.execPath} add git+file://${await release.clone("origin")}`.cwd(project).quiet();
    await demoAndInstall(`${project}/node_modules/.bin/devplugd`);
    await uninstall();
  });

  test("from the tarball", () => demoAndInstall(`${tarball}/devplugd`));
});

describe("the .rpm", () => {
  test("takes over from that install, and from the unit that it had taken over", async () => {
    await cluster.run("devplugd", "install", "--as", VENDOR);
    await rpm("--install", release.rpm());
    await expectServedBy("/usr/bin/devplugd");
    expect(await cluster.unitProperty("devplugd", "FragmentPath")).toBe("/usr/lib/systemd/system/devplugd.service");
    expect(await stateOf("devplugd")).toBe("enabled active");
    expect(await programOf(VENDOR)).toBe("/usr/bin/devplugd");
  });

  test("restarts the agent when it is replaced", async () => {
    const before = await pidOf("devplugd");
    await rpm("--reinstall", release.rpm());
    await expectServedBy("/usr/bin/devplugd");
    expect(await pidOf("devplugd")).not.toBe(before);
  });

  test("removes itself and what that install left, but the config, though the plugin's unit has gone", async () => {
    rmSync(cluster.path(`/usr/lib/systemd/system/${VENDOR}.service`));
    await rpm("--erase", "devplugd");
    await expectGone();
    expect(read(CONFIG)).toBe(FUSE_CONFIG);
  });
});

describe("on a read-only root with no shell, an empty /etc and no executable memory", () => {
  const WRITABLE = ["/var/lib/kubelet", "/var/lib/devplugd", "/run/devplugd"];

  test.each([
    ["the .rpm's files", (root) => rpm("--install", "--noscripts", "--root", root, release.rpm())],
    ["install --root", (root) => cluster.run(`${tarball}/devplugd`, "install", "--root", root, "--prefix", "/usr")],
  ])("%s serve a device", async (name, layOut) => {
    const root = release.path(name.replace(/\W/g, ""));
    mkdirSync(root);
    await layOut(root);
    cpSync("/usr/bin/systemd-notify", `${root}/usr/bin/systemd-notify`);
    for (const program of ["/usr/bin/systemd-notify", `${root}/usr/bin/devplugd`]) await copyLibraries(program, root);
    write(`${root}/usr/share/devplugd/config.yaml`, FUSE_CONFIG);

    // What systemd does when it boots with an empty /etc.
    rmSync(`${root}/etc`, { recursive: true, force: true });
    await cluster.systemctl("--root", root, "preset-all");
    expect(readdirSync(`${root}/etc/systemd/system/multi-user.target.wants`)).toEqual(["devplugd.service"]);

    for (const path of [...WRITABLE, "/dev", "/proc", "/sys"]) mkdirSync(root + path, { recursive: true });
    await cluster.run("mkdir", "-p", ...WRITABLE);
    await cluster.run("mount", "--bind", "-o", "ro", root, root);
    cpSync(`${root}/usr/lib/systemd/system/devplugd.service`, cluster.path("/run/systemd/system/devplugd.service"));
    await cluster.override(
      "devplugd",
      `[Service]
Environment=DEVPLUGD_CONFIG=/usr/share/devplugd/config.yaml
CapabilityBoundingSet=~CAP_SYSLOG CAP_MKNOD
MemoryDenyWriteExecute=yes
ProtectKernelLogs=yes
RootDirectory=${root}
MountAPIVFS=yes
BindPaths=${WRITABLE.join(" ")}
`,
    );
    await cluster.systemctl("restart", "devplugd");
    await cluster.untilHeld(FUSE, ["fuse"]);
    await cluster.systemctl("reload", "devplugd");
    // Naming the node spares the wait for the scheduler's next try.
    const pod = await Pod.start(cluster, "on-read-only", { [FUSE]: 1 }, {}, { nodeName: "rig-node" });
    expect(await pod.sh("exec 3<>/dev/fuse && echo open")).toBe("open");
    await Pod.deleteAll(cluster);

    const seen = `/proc/${await pidOf("devplugd")}/root`;
    expect(await cluster.run("ls", `${seen}/usr/bin`)).toBe("devplugd\nsystemd-notify");
    expect(existsSync(`${root}/bin`)).toBe(false);
    expect((await cluster.attempt("touch", `${seen}/probe`)).stderr).toContain("Read-only file system");
    await cluster.systemctl("stop", "devplugd");
    expect(cluster.sockets()).toEqual([]);
    await cluster.untilHeld(FUSE, []);
  });
});
