import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { existsSync, readFileSync } from "node:fs";
import { parseAllDocuments } from "yaml";
import { parseConfig } from "../src/config/config.ts";
import { eventually } from "../src/testing/eventually.ts";
import { Cluster } from "./rig/cluster.ts";
import { createClaim } from "./rig/dra.ts";
import { apply, offer, tryToApply } from "./rig/offers.ts";
import { Pod } from "./rig/pods.ts";
import { OWN_ARCHITECTURE, Release } from "./rig/release.ts";

const [FUSE, CLAIMED] = ["example.com/fuse", "example.com/claimed"];
const NAMESPACE = ["--namespace", "kube-system"];
const VALUES = {
  dra: { enabled: true, resources: [CLAIMED] },
  // The rig has no network for pods, and no proxy for Services.
  akri: { enabled: true, controller: { hostNetwork: true } },
  extraEnv: Object.entries({ KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: "6443" }).map(
    ([name, value]) => ({ name, value }),
  ),
};
const BROKER = { name: "broker", image: "localhost/busybox:rig", imagePullPolicy: "Never" };
const configuration = (spec = {}) => ({
  ...{ apiVersion: "akri.sh/v0", kind: "Configuration", metadata: { name: "full" } },
  spec: {
    discoveryHandler: { name: "udev", discoveryDetails: 'udevRules:\n  # A comment.\n  - KERNEL=="full"' },
    brokerSpec: {
      brokerPodSpec: {
        hostNetwork: true,
        terminationGracePeriodSeconds: 0,
        containers: [{ ...BROKER, resources: { limits: { "{{PLACEHOLDER}}": 1 } } }],
      },
    },
    ...spec,
  },
});

let cluster: Cluster;
let release: Release;
let holder: Pod;

const kubectl = (...args) => cluster.run("kubectl", ...args);
const isInstalled = () => existsSync(cluster.path("/usr/local/bin/devplugd"));
const agentPid = () => cluster.unitProperty("devplugd", "MainPID");

function helm(values, ...args) {
  cluster.write("/run/values.json", JSON.stringify(values));
  return cluster.run("helm", ...args, "devplugd", release.chart, ...NAMESPACE, "--values", "/run/values.json");
}

async function servesAllThreeWays() {
  await apply(
    cluster,
    offer("all", [
      { name: FUSE, paths: "/dev/fuse" },
      { name: CLAIMED, paths: "/dev/zero", api: "dra" },
    ]),
  );
  await Promise.all([apply(cluster, configuration()), createClaim(cluster, "claim", CLAIMED)]);
  [holder] = await Promise.all([
    Pod.start(cluster, "holder", { [FUSE]: 1 }),
    Pod.withClaim(cluster, "claimant", "claim"),
  ]);
  expect(await holder.sh("exec 3<>/dev/fuse && stat -c %t:%T /dev/fuse")).toBe("a:e5");
  await eventually(
    async () => expect(await kubectl("get", "pods", "-l", "controller=akri.sh")).toContain("Running"),
    60_000,
  );
}

async function clearAway() {
  await kubectl("delete", "akric,deviceoffers", "--all", "--wait=false");
  await kubectl("delete", "pods,akric,resourceclaims", "--all");
}

beforeAll(async () => {
  release = await Release.build("--arch", OWN_ARCHITECTURE, "--format", "image");
  cluster = await Cluster.up();
  await cluster.run("ctr", "-n", "k8s.io", "images", "import", "--snapshotter", "native", release.image());
}, 600_000);
afterAll(async () => {
  await cluster?.down();
  release?.remove();
});

test("the values switch on NVIDIA and monitoring, and a USB ID that Helm has read as a number is refused", async () => {
  const values = {
    nvidia: { enabled: true, resource: { replicas: 4 } },
    monitoring: { podMonitor: true, rules: true, dashboard: true },
  };
  const objects = parseAllDocuments(await helm(values, "template")).map((document) => document.toJS());
  const named = (kind, name = "devplugd") => objects.find((one) => one?.kind === kind && one.metadata.name === name);
  expect(parseConfig([{ file: "chart", text: named("ConfigMap").data["config.yaml"] }])).toMatchObject({
    listen: ":9400",
    resources: [{ name: "nvidia.com/gpu", replicas: 4, optional: true }],
  });
  expect(named("PodMonitor").spec.podMetricsEndpoints[0].port).toBe(
    named("DaemonSet").spec.template.spec.containers[0].ports[0].name,
  );
  expect(named("PrometheusRule").spec.groups[0].rules[0].alert).toBe("DevplugdDown");
  const metrics = named("ConfigMap", "devplugd-dashboard").data["devplugd.json"].match(
    /devplugd_\w+?(?=(_bucket)?\b)/g,
  );
  const source = readFileSync(`${import.meta.dir}/../src/status/metrics.ts`, "utf8");
  expect(metrics.filter((name) => !source.includes(`"${name}"`))).toEqual([]);
  await expect(helm({ config: { resources: [{ name: FUSE, usb: { vendor: 259 } }] } }, "template")).rejects.toThrow(
    "vendor",
  );
});

describe("in host mode", () => {
  test("helm install and an offer give pods their devices, also through DRA and Akri", async () => {
    await helm(VALUES, "install");
    await servesAllThreeWays();
    expect(await cluster.unitProperty("devplugd", "UnitFileState")).toBe("enabled");
  });

  test("kubectl apply refuses a malformed Akri Configuration", async () => {
    const malformed = [
      { brokerSpec: { brokerPodSpec: { containers: [{ ...BROKER, imagePulPolicy: "Never" }] } } },
      { brokerSpec: { brokerJobSpec: { template: { spec: { containers: BROKER } } } } },
      { instanceServiceSpec: { port: 80 } },
      { discoveryHandler: { name: "udev", discoveryDetails: 'udevRule: [KERNEL=="full"]' } },
      { discoveryHandler: { name: "udev", discoveryDetails: 'udevRules: KERNEL=="full"' } },
      { discoveryHandler: {} },
    ];
    const results = await Promise.all(
      malformed.map((spec) => tryToApply(cluster, configuration(spec), "--dry-run=server")),
    );
    expect(results.map(({ stderr }) => stderr)).toEqual(
      [
        "imagePulPolicy",
        "containers.name",
        "instanceServiceSpec.port",
        "need udevRules",
        "need udevRules",
        "name: Required",
      ].map((text) => expect.stringContaining(text)),
    );
  });

  test("an upgrade hands the new config to the running service, which the old pod's end leaves alone", async () => {
    const before = await agentPid();
    await helm({ ...VALUES, config: { resources: [{ name: "example.com/null", paths: "/dev/null" }] } }, "upgrade");
    await cluster.untilHeld("example.com/null", ["null"]);
    // The agent reads the config as soon as it is written, while the new pod is still installing.
    await kubectl(...NAMESPACE, "rollout", "status", "ds/devplugd");
    expect(await agentPid()).toBe(before);
  });

  test("a pod outlives a power cut", async () => {
    await holder.outlivePowerCut("devplugd");
    await eventually(
      () => kubectl(...NAMESPACE, "exec", "ds/devplugd", "-c", "attend", "--", "devplugd", "version"),
      60_000,
    );
  });

  test("helm uninstall removes the service and the Node's labels, and keeps the CRDs", async () => {
    await clearAway();
    expect(isInstalled()).toBe(true);
    await cluster.run("helm", "uninstall", "devplugd", ...NAMESPACE);
    await eventually(
      () => expect([isInstalled(), existsSync(cluster.path("/etc/devplugd/conf.d/helm.yaml"))]).toEqual([false, false]),
      60_000,
    );
    expect(await kubectl("get", "node", "rig-node", "-o", "yaml")).not.toMatch(/DevicesReady|\.present/);
    expect(await kubectl("get", "crd")).toContain("deviceoffers");
  });
});

describe("in pod mode", () => {
  test("the agent serves the same with its service account, and puts nothing on the host", async () => {
    // Spares the wait for the last controller's Lease to run out.
    await kubectl(...NAMESPACE, "delete", "lease", "devplugd-akri-controller");
    await helm({ ...VALUES, mode: "pod", pod: { credentials: "serviceAccount" } }, "install");
    await servesAllThreeWays();
    await eventually(async () => expect(await kubectl("get", "nodes", "-l", `${FUSE}.present`)).toContain("rig-node"));
    expect(isInstalled()).toBe(false);
  });

  test("and with kubelet's credentials", async () => {
    await helm({ ...VALUES, mode: "pod" }, "upgrade");
    await kubectl(...NAMESPACE, "rollout", "status", "ds/devplugd", "--timeout", "60s");
    await apply(cluster, offer("more", [{ name: "example.com/random", paths: "/dev/random" }]));
    await cluster.untilHeld("example.com/random", ["random"]);
  });
});
