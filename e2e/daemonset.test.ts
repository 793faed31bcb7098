import { afterAll, beforeAll, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { eventually } from "../src/testing/eventually.ts";
import { Cluster } from "./rig/cluster.ts";
import { Pod } from "./rig/pods.ts";
import { copyLibraries, OWN_ARCHITECTURE, Release } from "./rig/release.ts";

const IMAGE = "localhost/devplugd:rig";
const FUSE = "example.com/fuse";
const IDS = ["fuse", ...Array.from({ length: 9 }, (_, index) => `fuse::${index + 1}`)];

let cluster: Cluster;
let release: Release;
let tarball: string;
let pod: Pod;

const kubectl = (...args) => cluster.run("kubectl", "-n", "kube-system", ...args);
const agents = (field) => kubectl("get", "pods", "-o", `jsonpath={.items[*].${field}}`);
const opensDevice = async () => expect(await pod.sh("exec 3<>/dev/fuse && stat -c %t:%T /dev/fuse")).toBe("a:e5");

/** From the shipped recipe, on a base that holds this machine's glibc and nothing else. */
async function buildImage() {
  const storage = ["--root", release.path("storage"), "--runroot", "/run/buildah", "--storage-driver", "vfs"];
  const buildah = (...args) => cluster.run("buildah", ...storage, ...args);
  const base = await buildah("from", "scratch");
  await copyLibraries(`${tarball}/devplugd`, await buildah("mount", base));
  await buildah("commit", base, "localhost/glibc");
  const archive = release.path("image.tar");
  const flags = ["--pull-never", "--build-arg", "BASE=localhost/glibc", "--tag", `docker-archive:${archive}:${IMAGE}`];
  await buildah("build", ...flags, "--file", `${tarball}/Containerfile`, tarball);
  await cluster.run("ctr", "-n", "k8s.io", "images", "import", "--snapshotter", "native", archive);
}

beforeAll(async () => {
  release = await Release.build("--arch", OWN_ARCHITECTURE, "--format", "tar");
  tarball = await release.unpack();
  cluster = await Cluster.up();
  await buildImage();
}, 600_000);
afterAll(async () => {
  await cluster?.down();
  release?.remove();
});

test("the DaemonSet gives a pod a device", async () => {
  const manifest = readFileSync(`${tarball}/daemonset.yaml`, "utf8");
  cluster.write("/run/daemonset.yaml", manifest.replaceAll("DEVPLUGD_IMAGE", IMAGE));
  await kubectl("apply", "-f", "/run/daemonset.yaml");
  await cluster.untilHeld(FUSE, IDS);
  pod = await Pod.start(cluster, "holder", { [FUSE]: 1 });
  await opensDevice();
});

test("its probe's command answers, and sees who holds the device", async () => {
  const probe = JSON.parse(await agents("spec.containers[0].livenessProbe.exec.command"));
  await eventually(async () => expect(await kubectl("exec", "ds/devplugd", "--", ...probe)).toContain("holder"));
});

test("the agent has the unit's runtime settings", async () => {
  const settingsIn = (text) => text.match(/BUN_\w+=\w+/g).sort();
  const environment = await cluster.run(
    "cat",
    `/proc/${await cluster.run("pgrep", "-f", "^/usr/bin/devplugd run")}/environ`,
  );
  expect(settingsIn(environment)).toEqual(settingsIn(readFileSync(`${tarball}/systemd/devplugd.service`, "utf8")));
});

test("it follows an edit of the ConfigMap", async () => {
  const resources = [
    { name: FUSE, paths: ["/dev/fuse"], replicas: 10 },
    { name: "example.com/null", paths: ["/dev/null"] },
  ];
  await kubectl(
    "patch",
    "configmap",
    "devplugd",
    "-p",
    JSON.stringify({ data: { "config.yaml": JSON.stringify({ resources }) } }),
  );
  // Kubelet rewrites the files when it next looks at the pod, which any change to that brings forward.
  await eventually(async () => {
    await kubectl("annotate", "pods", "--all", "--overwrite", `nudge=${crypto.randomUUID()}`);
    expect(await cluster.held("example.com/null")).toEqual(["null"]);
  });
});

test("it registers again after a kubelet restart, without a restart of its own", async () => {
  const before = await agents("status.containerStatuses[0].containerID");
  await cluster.systemctl("restart", "kubelet");
  await cluster.untilHeld(FUSE, IDS);
  await pod.untilRunning();
  await opensDevice();
  expect(await agents("status.containerStatuses[0].containerID")).toBe(before);
});

test("its replacement takes over, and the holder's container can still restart", async () => {
  const before = await agents("metadata.name");
  await kubectl("delete", "pod", before);
  await eventually(async () => expect(await agents("status.phase")).toBe("Running"));
  await cluster.untilHeld(FUSE, IDS);
  await pod.restartContainer();
  await opensDevice();
});

test("after a power cut it comes back, but too late for the pod that held a device", async () => {
  const log = await cluster.follow("kubelet");
  await cluster.powerCut();
  await cluster.boot("kubelet");
  await cluster.untilHeld(FUSE, IDS);
  expect(await log()).toMatch(/Pod admission denied.*default\/holder/);
});

test("deleted, it leaves no socket", async () => {
  await kubectl("delete", "daemonset", "devplugd");
  await eventually(() => expect(cluster.sockets()).toEqual([]));
});
