import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { existsSync, rmSync } from "node:fs";
import { eventually } from "../src/testing/eventually.ts";
import { pkiOf } from "./rig/api.ts";
import { Cluster } from "./rig/cluster.ts";
import { apply, offer, setUpOffers, tryToApply } from "./rig/offers.ts";
import { Pod } from "./rig/pods.ts";

const [STICK, LOCAL, SPARE] = ["example.com/stick", "example.com/local", "example.com/spare"];
const NODE_PATH = "/run/shop/stick";
const IDS = [NODE_PATH, `${NODE_PATH}::1`];
const SHOP = { matchLabels: { site: "shop" } };
const stick = (more = {}) => ({ name: STICK, paths: NODE_PATH, replicas: 2, ...more });
const CONFIG = {
  kubeconfig: "kubelet",
  cluster: { allowMounts: ["/run/allowed"] },
  resources: [{ name: LOCAL, paths: "/dev/null" }],
};

let cluster: Cluster;
let pod: Pod;

const kubectl = (...args) => cluster.run("kubectl", ...args);
const get = async (...args) => JSON.parse(await kubectl("get", ...args, "-o", "json"));
const node = () => get("node", "rig-node");
const reported = async () => JSON.parse(await cluster.run("devplugd", "status", "--cluster", "--json")).nodes[0];
const plug = () => cluster.makeNode(NODE_PATH, 1, 5);
const pull = () => rmSync(cluster.path(NODE_PATH));

const untilEvent = (name, reason, text = "") =>
  eventually(async () => {
    const { items } = await get("events", "--field-selector", `involvedObject.name=${name},reason=${reason}`);
    expect(items.map(({ message }) => message).join("\n")).toMatch(text || /./);
  });

const untilNode = (isPresent, status) =>
  eventually(async () => {
    const {
      metadata,
      status: { conditions },
    } = await node();
    expect(metadata.labels[`${STICK}.present`]).toBe(isPresent ? "true" : undefined);
    expect(conditions.find(({ type }) => type === "DevicesReady")?.status).toBe(status);
    expect(conditions.find(({ type }) => type === "Ready").status).toBe("True");
  });

beforeAll(async () => {
  cluster = await Cluster.up();
  await Promise.all([setUpOffers(cluster), plug()]);
}, 600_000);
afterAll(() => cluster?.down());

test("kubectl apply refuses a typo at any depth, and takes each form that the file takes", async () => {
  const usb = { vendor: "10c4", product: "ea60" };
  const cases = [
    [true, { usb }],
    [true, { usb: [usb], mounts: ["/run/a", { hostPath: "/run/b", readOnly: true }], owner: { mode: "0660" } }],
    [true, { nvidia: { gpus: "0" }, env: { A: "b" } }],
    [false, { paths: ["/dev/null"], replcas: 2 }],
    [false, { usb: { vendor: "10c4", prodcut: "ea60" } }],
    [false, { usb: [{ vendr: "10c4" }] }],
    [false, { usb: { vendor: 259 } }],
    [false, { paths: "dev/null" }],
    [false, { paths: "/dev/null", mounts: [{ hostPath: "/run/b", readonly: true }] }],
    [false, { paths: "/dev/null", onReplug: "mend" }],
    [false, { nvidia: { driverRoot: "/tmp" } }],
    [false, {}],
  ];
  const results = await Promise.all(
    cases.map(([, resource]) => tryToApply(cluster, offer("try", [{ name: STICK, ...resource }]), "--dry-run=server")),
  );
  expect(results.map(({ status }, index) => [status === 0, cases[index][1]])).toEqual(cases);
});

test("the manual's examples are accepted", async () => {
  const pages = ["fleet", "recipes", "nvidia", "network-devices"];
  const manual = (
    await Promise.all(pages.map((page) => Bun.file(`${import.meta.dir}/../docs/${page}.md`).text()))
  ).join("\n");
  const examples = [...manual.matchAll(/^```yaml\n(apiVersion: (?!akri)[^`]*)```$/gm)].map(([, text]) => text);
  cluster.write("/run/examples.yaml", examples.join("---\n"));
  expect(await kubectl("apply", "--dry-run=server", "-f", "/run/examples.yaml")).toMatch(
    /basics created.*try-fuse created.*try-device created.*try-gpu created.*recorder created/s,
  );
});

test("a node that is still joining serves its own config, and takes its offers once kubelet has credentials", async () => {
  await apply(cluster, offer("sticks", [stick()], SHOP));
  await kubectl("label", "node", "rig-node", "site=shop", "example.com/other.present=true");
  await cluster.run("mv", "/etc/kubernetes/kubelet.conf", "/etc/kubernetes/later");
  await cluster.install(CONFIG);
  await cluster.untilHeld(LOCAL, ["null"]);
  await cluster.run("mv", "/etc/kubernetes/later", "/etc/kubernetes/kubelet.conf");
  await cluster.untilHeld(STICK, IDS);
  await untilNode(true, "True");
  pod = await Pod.start(cluster, "holder", { [STICK]: 1 });
  expect(await cluster.run("devplugd", "discover")).toContain(STICK);
  expect((await cluster.attempt("devplugd", "doctor")).status).toBe(0);
});

test("an edit, or a change of the node's labels, touches only what it changes", async () => {
  const log = await cluster.follow("devplugd");
  await kubectl("annotate", "deviceoffer", "sticks", "note=harmless");
  await apply(
    cluster,
    offer("spares", [{ name: SPARE, paths: "/dev/full" }], {
      matchExpressions: [{ key: "spare", operator: "Exists" }],
    }),
  );
  await kubectl("label", "node", "rig-node", "spare=");
  await cluster.untilHeld(SPARE, ["full"]);
  await kubectl("label", "node", "rig-node", "spare-");
  await cluster.untilHeld(SPARE, []);
  expect(await log()).not.toMatch(new RegExp(`${STICK}|${LOCAL}`));
});

test("a bad offer costs only itself, a local file wins a clash, and both are Events", async () => {
  await apply(cluster, offer("sticks", [stick({ mounts: ["/etc"] })], SHOP));
  await apply(
    cluster,
    offer("clash", [
      { name: LOCAL, paths: "/dev/zero" },
      { name: SPARE, paths: "/dev/full" },
    ]),
  );
  await untilEvent(
    "sticks",
    "ConfigRejected",
    "/etc is outside this node's cluster.allowMounts; its last good version stays in use",
  );
  await untilEvent("rig-node", "ConfigRejected", `${LOCAL} is left out, since this node's own config has it`);
  expect(await Promise.all([STICK, LOCAL, SPARE].map((name) => cluster.held(name)))).toEqual([IDS, ["null"], ["full"]]);
  await kubectl("delete", "deviceoffer", "clash");
  await apply(cluster, offer("sticks", [stick()], SHOP));
});

test("a pulled device shows on its pod and its Node, under credentials that have been rotated", async () => {
  const [pki, current] = [await pkiOf(cluster), "/var/lib/kubelet/pki/kubelet-client-current.pem"];
  const issue = `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -CA ${pki}/ca.crt -CAkey ${pki}/ca.key -addext basicConstraints=CA:FALSE`;
  await cluster.run(
    "sh",
    "-ec",
    `${issue} -subj /O=system:nodes/CN=system:node:rig-node >${current}.2; rm $(readlink ${current}) ${current}; ln -s ${current}.2 ${current}`,
  );
  pull();
  await untilEvent("holder", "DeviceLost", `${NODE_PATH} is no longer found`);
  await untilEvent("rig-node", "DeviceLost", STICK);
  await untilNode(false, "False");
  expect(await kubectl("describe", "pod", "holder")).toContain("DeviceLost");
  expect(await cluster.run("devplugd", "status", "--cluster")).toMatch(
    /^rig-node +example.com\/stick +missing +0\/1 +.*no longer found$/m,
  );
  await plug();
  await Promise.all(["holder", "rig-node"].map((name) => untilEvent(name, "DeviceRestored")));
  await untilNode(true, "True");
});

test("the agent starts from its stored offers with the API server away, and a pod outlives a power cut", async () => {
  await cluster.systemctl("kill", "--signal", "STOP", "apiserver");
  try {
    await cluster.systemctl("restart", "devplugd");
    await cluster.untilHeld(STICK, IDS);
  } finally {
    await cluster.systemctl("kill", "--signal", "CONT", "apiserver");
  }
  await pod.outlivePowerCut("devplugd");
});

describe("while its device stays gone", () => {
  const exists = async (name) => (await cluster.attempt("kubectl", "get", "pod", name)).status === 0;

  test("a pod is evicted, but only within its disruption budget", async () => {
    await kubectl("label", "pod", "holder", "app=holder");
    await kubectl("create", "pdb", "holder", "--selector", "app=holder", "--min-available", "1");
    await apply(cluster, offer("sticks", [stick({ evictAfterSeconds: 1 })], SHOP));
    pull();
    await eventually(async () => expect(await cluster.run("devplugd", "status")).toContain("disruption budget"));
    expect(await exists("holder")).toBe(true);
    await kubectl("delete", "pdb", "holder");
    await eventually(async () => expect(await exists("holder")).toBe(false));
    await untilEvent("holder", "Evicted");
  });

  test("a rejected pod is deleted if a controller owns it, and else gets an Event", async () => {
    await kubectl("create", "configmap", "owner");
    const { uid } = (await get("configmap", "owner")).metadata;
    const owned = [{ apiVersion: "v1", kind: "ConfigMap", name: "owner", uid, controller: true }];
    const create = (name, resource, ownerReferences) =>
      apply(cluster, {
        ...{ apiVersion: "v1", kind: "Pod", metadata: { name, ownerReferences } },
        spec: {
          nodeName: "rig-node",
          containers: [{ name: "main", image: "localhost/busybox:rig", resources: { limits: { [resource]: 3 } } }],
        },
      });
    await create("foreign", SPARE, owned);
    await eventually(async () => expect((await get("pod", "foreign")).status.phase).toBe("Failed"));
    await Promise.all([create("owned", STICK, owned), create("bare", STICK)]);
    await untilEvent("bare", "PodRejected", STICK);
    await eventually(async () =>
      expect(await Promise.all(["owned", "bare", "foreign"].map(exists))).toEqual([false, true, true]),
    );
  });
});

test("a Node whose agent has stopped is marked as silent", async () => {
  await plug();
  await eventually(async () => expect(await reported()).toMatchObject({ agent: "reporting", ready: true }));
  await cluster.systemctl("stop", "devplugd");
  // Spares the wait in which a fresh report is believed over kubelet's counts.
  const conditions = [{ type: "DevicesReady", lastHeartbeatTime: "2020-01-01T00:00:00Z" }];
  await kubectl(
    "patch",
    "node",
    "rig-node",
    "--subresource",
    "status",
    "-p",
    JSON.stringify({ status: { conditions } }),
  );
  await eventually(async () => expect(await reported()).toMatchObject({ agent: "silent" }));
  await cluster.systemctl("start", "devplugd");
  await apply(cluster, offer("sticks", [stick()], SHOP));
  await eventually(async () =>
    expect(
      (await node()).status.conditions.find(({ type }) => type === "DevicesReady").lastHeartbeatTime,
    ).not.toStartWith("2020"),
  );
});

test("without cluster, the agent takes back its offers and all that it has put on the Node, and nothing else", async () => {
  cluster.configure({ ...CONFIG, cluster: undefined });
  await cluster.untilHeld(STICK, []);
  await untilNode(false, undefined);
  expect(await reported()).toMatchObject({ agent: "absent" });
  expect((await node()).metadata.labels["example.com/other.present"]).toBe("true");
  expect(existsSync(cluster.path("/var/lib/devplugd/offers.json"))).toBe(false);
});
