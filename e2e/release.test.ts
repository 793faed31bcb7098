import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { $ } from "bun";
import { dependencies, devDependencies, version } from "../package.json";
import { currentCommit } from "../scripts/commit.ts";
import { afterTest, scratchDirectory, write } from "../src/testing/fixtures.ts";
import { TestNode } from "../src/testing/node.ts";
import { CHECKOUT, GIT, Release } from "./rig/release.ts";

let release: Release;
const unpacked = {};
beforeAll(async () => {
  release = await Release.build();
  for (const architecture of ["amd64", "arm64"]) unpacked[architecture] = await release.unpack(architecture);
}, 600_000);
afterAll(() => release?.remove());

test("the checksums cover a tarball, a .deb, an .rpm, an image and an SBOM of each architecture, and the chart", async () => {
  const checked = await $`sha256sum --check SHA256SUMS`.cwd(release.directory).text();
  expect(checked.trim().split("\n")).toEqual([
    `devplugd-${version}-linux-amd64.tar.gz: OK`,
    `devplugd_${version}_amd64.deb: OK`,
    `devplugd-${version}-1.x86_64.rpm: OK`,
    `devplugd-${version}-image-amd64.tar: OK`,
    `devplugd-${version}-linux-amd64.cdx.json: OK`,
    `devplugd-${version}-linux-arm64.tar.gz: OK`,
    `devplugd_${version}_arm64.deb: OK`,
    `devplugd-${version}-1.aarch64.rpm: OK`,
    `devplugd-${version}-image-arm64.tar: OK`,
    `devplugd-${version}-linux-arm64.cdx.json: OK`,
    `devplugd-${version}.tgz: OK`,
  ]);
});

test.each([
  ["amd64", "x86_64"],
  ["arm64", "aarch64"],
])("the %s packages name their architecture, and hold the tarball's executable", async (architecture, rpmName) => {
  const executable = `${unpacked[architecture]}/devplugd`;
  const deb = release.deb(architecture);
  expect(await $`dpkg-deb --field ${deb} Architecture`.text()).toBe(`${architecture}\n`);
  expect(await $`dpkg-deb --info ${deb} md5sums`.text()).toContain(
    `${Bun.MD5.hash(readFileSync(executable), "hex")}  usr/bin/devplugd\n`,
  );
  const query = "%{ARCH}\n%{LICENSE}\n[%{FILEDIGESTS} %{FILEMODES:perms} %{FILEUSERNAME} %{FILENAMES}\n]";
  const listing = await $`rpm --dbpath ${scratchDirectory()} -qp --qf ${query} ${release.rpm(architecture)}`.text();
  expect(listing).toStartWith(`${rpmName}\n`);
  expect(listing).toMatch(/Apache-2.0 AND .*LGPL/);
  expect(listing).toContain(`${Bun.SHA256.hash(readFileSync(executable), "hex")} -rwxr-xr-x root /usr/bin/devplugd\n`);
  expect(listing).toContain("-rw-r--r-- root /usr/share/licenses/devplugd/THIRD-PARTY-NOTICES\n");
});

test("the arm64 image has all that its executable needs", async () => {
  const root = scratchDirectory();
  await $`tar -xf ${release.image("arm64")} -C ${root}`;
  const [{ Layers }] = await Bun.file(`${root}/manifest.json`).json();
  await $`tar -xf ${root}/${Layers[0]} -C ${root}`;
  expect(await $`qemu-aarch64 -L ${root} ${root}/usr/bin/devplugd --version`.text()).toStartWith(version);
});

test("the notices cover what is compiled in, and nothing that only builds it", () => {
  const notices = readFileSync(`${unpacked.amd64}/THIRD-PARTY-NOTICES`, "utf8");
  const isListed = ([name, version]) => notices.includes(`\n${name} ${version} (`);
  expect(Object.entries(dependencies).filter((entry) => !isListed(entry))).toEqual([]);
  expect(Object.entries(devDependencies).filter(isListed)).toEqual([]);
  expect(notices).toContain("JavaScriptCore");
  expect(notices).toContain("GNU LIBRARY GENERAL PUBLIC LICENSE");
  expect(notices).toMatch(/^mimalloc \(MIT\)\n.*\n {2}Copyright/m);
});

test("the SBOM has the executable's checksum, its packages and the runtime's libraries", async () => {
  const { metadata, components } = await Bun.file(release.path(`devplugd-${version}-linux-amd64.cdx.json`)).json();
  expect(metadata.component.hashes[0].content).toBe(Bun.SHA256.hash(readFileSync(`${unpacked.amd64}/devplugd`), "hex"));
  expect(Object.fromEntries(components.map(({ name, version }) => [name, version]))).toMatchObject({
    ...dependencies,
    bun: Bun.version,
  });
  expect(components.at(-1).components).toContainEqual(
    expect.objectContaining({ name: "mimalloc", version: process.versions.mimalloc }),
  );
});

test("a build in another directory, under another umask and time zone, has the same checksums", async () => {
  const copy = release.path("elsewhere");
  await $`${GIT} ls-files -z --cached --others --exclude-standard | tar --create --null -T - .git --ignore-failed-read | tar -x --one-top-level=${copy} -m --no-same-owner`
    .cwd(CHECKOUT)
    .quiet();
  await $`sh -c ${'umask 077 && exec "$@"'} - ${process.execPath} run release --no-compress --arch amd64 --out out`
    .cwd(copy)
    .env({ ...process.env, TZ: "Asia/Tokyo" })
    .quiet();
  const sums = (directory) => readFileSync(`${directory}/SHA256SUMS`, "utf8").match(/^(?!.*(arm|aarch)64).+/gm);
  expect(sums(`${copy}/out`)).toEqual(sums(release.directory));
});

describe("under emulation", () => {
  // Exec, so that a signal reaches the emulator itself; and a crash leaves no core file.
  // The variable is the unit's; without it, the agent would start itself again outside the emulator.
  const emulated = (qemu, architecture, ...args) => [
    ...["sh", "-c", 'ulimit -c 0 && exec env UV_THREADPOOL_SIZE=1024 "$@"', "-", ...qemu.split(" ")],
    ...[`${unpacked[architecture]}/devplugd`, ...args],
  ];

  // Not the demo: the agent that it starts as a child would run outside the emulator, or fail with ENOEXEC.
  test.each([
    ["amd64", "qemu-x86_64 -cpu Nehalem"],
    ["arm64", "qemu-aarch64 -L /usr/aarch64-linux-gnu"],
  ])("the %s build gives its commit and serves a device, on %s", async (architecture, qemu) => {
    const printed = await $`${emulated(qemu, architecture, "--version")}`.text();
    expect(printed).toBe(`${version}+${await currentCommit()}\n`);
    const node = new TestNode();
    await node.kubelet.start();
    const config = node.writeConfig([{ name: "example.com/null", paths: "/dev/null" }]);
    const agent = Bun.spawn(emulated(qemu, architecture, "run", "--config", config), { stderr: "ignore" });
    afterTest(() => agent.kill("SIGKILL"));
    await node.holds("example.com/null", ["null"]);
    const { reply } = await node.kubelet.admit("pod", "example.com/null");
    expect(reply.devices).toMatchObject([{ containerPath: "/dev/null" }]);
    agent.kill("SIGTERM");
    expect(await agent.exited).toBe(0);
  });

  test("that Nehalem does refuse AVX2, which a Haswell runs", async () => {
    const directory = scratchDirectory();
    write(`${directory}/avx2.c`, 'int main(void) { __asm__("vpaddd %ymm0, %ymm0, %ymm0"); }');
    await $`cc avx2.c -o avx2`.cwd(directory);
    const signalOn = (cpu) =>
      Bun.spawnSync(["sh", "-c", `ulimit -c 0 && exec qemu-x86_64 -cpu ${cpu} ./avx2`], { cwd: directory }).signalCode;
    expect(signalOn("Nehalem")).toBe("SIGILL");
    expect(signalOn("Haswell")).toBeFalsy();
  });
});

const commitOf = (tree) =>
  $`${process.execPath} -p ${'await (await import("./scripts/commit.ts")).currentCommit()'}`.cwd(tree).text();

test("a tree without .git knows its commit only if git archive made it", async () => {
  const tree = scratchDirectory();
  await $`${GIT} archive HEAD scripts src/runtime | tar -x -C ${tree}`.cwd(CHECKOUT);
  expect(await commitOf(tree)).toBe(await $`${GIT} rev-parse --short=12 HEAD`.cwd(CHECKOUT).text());
  await $`cp scripts/commit.ts ${tree}/scripts/`.cwd(CHECKOUT);
  expect(await commitOf(tree)).toBe("unknown\n");
});

test("a clone that is another user's knows its commit", async () => {
  const clone = await release.clone("foreign");
  await $`chown 65534 ${clone} ${clone}/.git`;
  expect(await commitOf(clone)).toBe(await $`${GIT} rev-parse --short=12 HEAD`.cwd(CHECKOUT).text());
});

/** Types a line and a tab at a terminal, with zsh as the typist, and prints the line's last word as it then stands. */
const typeInto = (shell, setUp) => [
  "zsh",
  "-fc",
  `zmodload zsh/zpty
  zpty shell ${shell}
  zpty -w shell '${setUp}; echo READY$?'
  zpty -r shell ignored '*READY0*'
  zpty -w shell "$LINE"$'\\t\\C-aecho \\C-e >typed; exit'
  while zpty -r shell ignored; do :; done
  print -r -- \${\${=$(<typed)}[-1]}`,
];

/** Each prints what the real shell makes of $LINE. */
const SHELLS = {
  bash: (scripts) => typeInto("bash --norc -i", `source ${scripts}/devplugd.bash`),
  zsh: (scripts) => typeInto("zsh -f -i", `fpath=(${scripts} $fpath); autoload compinit; compinit -u -D`),
  fish: (scripts) => ["fish", "--no-config", "-c", `source ${scripts}/devplugd.fish; complete -C $LINE | cut -f1`],
};

describe.each(Object.keys(SHELLS))("%s completes", (shell) => {
  test.each([
    ["devplugd doc", "doctor"],
    ["devplugd --vers", "--version"],
    ["devplugd install --bef", "--before-kubelet"],
    ["devplugd install --as iso", "isolcpu_plugin"],
    ["devplugd run --log-level=deb", "debug"],
    ["devplugd manifests ak", "akri"],
    ["devplugd help rel", "reload"],
    ["devplugd check -c mine", "mine.yaml"],
    ["devplugd install --root mi", "mirror"],
  ])("%j with %j", async (line, word) => {
    const directory = scratchDirectory();
    write(`${directory}/mine.yaml`);
    mkdirSync(`${directory}/mirror`);
    const offered = await $`${SHELLS[shell](`${unpacked.amd64}/completions`)}`
      .cwd(directory)
      .env({ PATH: `${unpacked.amd64}:${process.env.PATH}`, HOME: scratchDirectory(), LINE: line })
      .text();
    expect(offered.trim().replace(/^--[\w-]+=|\/$/g, "")).toBe(word);
  });
});

test("the command prints the scripts that the tarball holds", async () => {
  const scripts = readdirSync(`${unpacked.amd64}/completions`).map((name) =>
    readFileSync(`${unpacked.amd64}/completions/${name}`, "utf8"),
  );
  for (const shell of Object.keys(SHELLS)) {
    expect(scripts).toContain(await $`${unpacked.amd64}/devplugd completions ${shell}`.text());
  }
});
