import { afterAll, beforeAll, expect, test } from "bun:test";
import { eventually } from "../src/testing/eventually.ts";
import { GPU, replicasOf, uuids } from "../src/testing/nvidia/gpu-host.ts";
import { labels, migLabels, wholeGpuLabels } from "../src/testing/nvidia/labels.ts";
import { MIG, MockNvml } from "./nvidia/mock-nvml.ts";
import { Cluster } from "./rig/cluster.ts";
import { apply, offer, setUpOffers } from "./rig/offers.ts";
import { Pod } from "./rig/pods.ts";

const ALL = uuids(0, 1, 2, 3, 4, 5, 6, 7);
const CONFIG_LABEL = "nvidia.com/device-plugin.config";
const sliced = (replicas) => `version: v1\nsharing: {timeSlicing: {resources: [{name: gpu, replicas: ${replicas}}]}}`;
const CONFIGS = { default: "version: v1\nflags: {migStrategy: mixed}", three: sliced(3) };

let cluster: Cluster;
let nvml: MockNvml;
let kubeconfig: string;

const kubectl = (...args) => cluster.run("kubectl", ...args);
const get = async (...args) => JSON.parse(await kubectl("get", ...args, "-o", "json"));
const label = (...changes) => kubectl("label", "node", "rig-node", "--overwrite", ...changes);
const gpuLabels = async () =>
  Object.fromEntries(
    Object.entries((await get("node", "rig-node")).metadata.labels).filter(([key]) => key.startsWith("nvidia.com/")),
  );
const untilLabelled = (values) => eventually(async () => expect(await gpuLabels()).toMatchObject(labels(values)));
const runUnit = (name, ...command) => cluster.run("systemd-run", "--collect", "-u", name, ...command);

beforeAll(async () => {
  cluster = await Cluster.up();
  nvml = new MockNvml(cluster.path("/run/nvml"));
  await Promise.all([
    setUpOffers(cluster),
    nvml.install(cluster.path("/usr/local/lib"), { controlSeenAs: "/run/nvml" }),
  ]);
  await cluster.run("ldconfig");
  kubeconfig = await cluster.run("printenv", "KUBECONFIG");
  await label("nvidia.com/mine=kept", "nvidia.com/gpu.family=theirs");
  await cluster.install({ kubeconfig: "kubelet", cluster: {} });
}, 600_000);
afterAll(() => cluster?.down());

test("a pod is evicted once its GPU has fallen off the bus, but not while the GPUs are only released", async () => {
  const name = "example.com/gpu";
  const evicts = { name, nvidia: { gpus: "2", timeoutSeconds: 4 }, evictAfterSeconds: 1 };
  await apply(cluster, offer("evicting", [evicts]));
  await cluster.untilHeld(name, uuids(2));
  await Pod.start(cluster, "stranded", { [name]: 1 });
  await cluster.run("devplugd", "gpus", "release");
  await eventually(async () =>
    expect(await cluster.run("devplugd", "status")).toContain("stranded is not evicted yet"),
  );
  nvml.set("lost-2");
  await cluster.run("devplugd", "gpus", "resume");
  await eventually(async () => expect((await get("pods")).items).toEqual([]));
  nvml.clear("lost-2");
  await cluster.untilHeld(name, uuids(2));
  await kubectl("delete", "deviceoffer", "evicting");
});

test("an imported ConfigMap gives the node its default config and the vendor's labels, on which a pod selects", async () => {
  cluster.write("/run/configmap.json", JSON.stringify({ kind: "ConfigMap", data: CONFIGS }));
  await cluster.run(
    "sh",
    "-c",
    "devplugd import nvidia-device-plugin --config-file /run/configmap.json | kubectl apply -f -",
  );
  await cluster.untilHeld(GPU, ALL);
  const ours = {
    "gpu.memory": "40959",
    "mig.strategy": "mixed",
    "gfd.timestamp": expect.any(String),
    "gpu.machine": expect.any(String),
  };
  await eventually(async () =>
    expect(await gpuLabels()).toMatchObject(wholeGpuLabels(8, { ...ours, "gpu.family": "theirs", mine: "kept" })),
  );
  const nodeSelector = labels({ "gpu.product": "NVIDIA-A100" });
  const pod = await Pod.start(cluster, "selecting", { [GPU]: 1 }, {}, { nodeSelector });
  expect(ALL).toContain(await pod.sh("echo $NVIDIA_VISIBLE_DEVICES"));
  await Pod.deleteAll(cluster);
});

test("another's label is reported, and set once it has been removed", async () => {
  expect(await cluster.run("devplugd", "status")).toContain("another program has set nvidia.com/gpu.family otherwise");
  await label("nvidia.com/gpu.family-");
  await untilLabelled({ "gpu.family": "ampere" });
});

test("labels follow a MIG change that is made while the GPUs are released, and outlast a restart", async () => {
  await cluster.run("devplugd", "gpus", "release");
  expect(nvml.isOpen).toBe(false);
  const { "nvidia.com/gpu.present": _, ...before } = await gpuLabels();
  await cluster.systemctl("restart", "devplugd");
  await eventually(async () => expect(await cluster.run("devplugd", "status")).toContain("devplugd gpus resume"));
  expect(await gpuLabels()).toMatchObject(before);
  nvml.set("mig-1", MIG["1g.5gb"]);
  await cluster.run("devplugd", "gpus", "resume");
  await untilLabelled(migLabels("mig-1g.5gb", 1));
  nvml.clear("mig-1");
  await eventually(async () => expect(await gpuLabels()).not.toHaveProperty(["nvidia.com/mig-1g.5gb.count"]));
});

test("the node's label chooses the config, and a wrong name changes nothing", async () => {
  await label(`${CONFIG_LABEL}=three`);
  await cluster.untilHeld(GPU, replicasOf(ALL, 3));
  await untilLabelled({ "gpu.product": "NVIDIA-A100-SHARED", "gpu.replicas": "3" });
  await label(`${CONFIG_LABEL}=typo`);
  await eventually(async () => expect(await cluster.run("devplugd", "status")).toContain('is "typo"'));
  expect(await cluster.held(GPU)).toHaveLength(24);
});

test("uninstall takes only its own labels away", async () => {
  await cluster.run("cp", "/usr/local/bin/devplugd", "/usr/local/bin/kept");
  await cluster.run("devplugd", "uninstall");
  expect(await gpuLabels()).toEqual({ [CONFIG_LABEL]: "typo", "nvidia.com/mine": "kept" });
  for (const name of ["nvidia-device-plugin", "gpu-feature-discovery"])
    await cluster.run("ln", "-s", "kept", `/usr/local/bin/${name}`);
});

test("in the vendor's place, the plugin and the NodeFeature follow the label with no config-manager", async () => {
  for (const [name, text] of Object.entries(CONFIGS)) cluster.write(`/run/configs/${name}`, text);
  const versions = [
    {
      name: "v1alpha1",
      served: true,
      storage: true,
      schema: { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } },
    },
  ];
  await apply(cluster, {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: "nodefeatures.nfd.k8s-sigs.io" },
    spec: {
      group: "nfd.k8s-sigs.io",
      scope: "Namespaced",
      names: { plural: "nodefeatures", kind: "NodeFeature" },
      versions,
    },
  });
  await cluster.untilCrdsServed();
  const flags = ["--config-file-srcdir=/run/configs", "--node-name=rig-node", `--kubeconfig=${kubeconfig}`];
  const log = await cluster.follow("plugin");
  await runUnit("plugin", "nvidia-device-plugin", ...flags);
  await runUnit("gfd", "gpu-feature-discovery", ...flags);
  await eventually(async () => expect(await log()).toContain(`waiting: the label ${CONFIG_LABEL} is "typo"`));
  const untilFeature = (values) =>
    eventually(async () =>
      expect(await get("nodefeature", "nvidia-features-for-rig-node")).toMatchObject({
        metadata: { labels: { "nfd.node.kubernetes.io/node-name": "rig-node" } },
        spec: { labels: labels(values), features: { flags: {}, attributes: {}, instances: {} } },
      }),
    );
  await label(`${CONFIG_LABEL}-`);
  await cluster.untilHeld(GPU, ALL);
  await untilFeature({ "gpu.product": "NVIDIA-A100", "mig.strategy": "mixed" });
  await label(`${CONFIG_LABEL}=three`);
  await cluster.untilHeld(GPU, replicasOf(ALL, 3));
  await untilFeature({ "gpu.product": "NVIDIA-A100-SHARED" });
  await cluster.systemctl("stop", "plugin", "gfd");
});

test("beside config-manager, the plugin follows the link without its signal", async () => {
  await cluster.run("ln", "-s", "/dev/null", "/run/config.yaml");
  await runUnit("plugin", "kept", "as", "nvidia-device-plugin", "--config-file=/run/config.yaml");
  await cluster.untilHeld(GPU, ALL);
  await cluster.run("sh", "-c", "rm /run/config.yaml && ln -s /run/configs/three /run/config.yaml");
  await cluster.untilHeld(GPU, replicasOf(ALL, 3));
});
