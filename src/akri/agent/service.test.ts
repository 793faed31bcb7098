import { expect, test } from "bun:test";
import { eventually } from "../../testing/eventually.ts";
import { write } from "../../testing/fixtures.ts";
import { linkTarget } from "../../testing/link-target.ts";
import { TestNode } from "../../testing/node.ts";
import { instanceHash } from "../names.ts";

const LOCAL = { name: "example.com/null", paths: "/dev/null" };

/** A node with a udev Configuration in its cache, and no kubeconfig file. */
async function rebootedNode() {
  const node = new TestNode();
  const usb = node.sysfs.usb("1-2", { idVendor: "10c4" });
  const handler = { name: "udev", details: `udevRules: ['ATTR{idVendor}=="10c4"']`, properties: {} };
  const cached = {
    version: 1,
    node: "worker",
    identity: { namespace: "default", name: "stick", uid: "1", creationTimestamp: "" },
    recipe: { handler, capacity: 1, brokerProperties: {} },
    claims: [],
  };
  write(node.path("state/akri/default/stick/served.json"), JSON.stringify(cached));
  await node.kubelet.start();
  const settings = { akri: {}, nodeName: "worker", kubeconfig: node.path("kubeconfig") };
  return { node, usb, settings, name: `stick-${instanceHash(usb, "worker")}` };
}

test("with no API server, a cached Configuration follows hot-plug and kubelet's restarts", async () => {
  const { node, usb, settings, name } = await rebootedNode();
  const agent = await node.startAgent([LOCAL], settings);
  await node.holds(LOCAL.name, ["null"]);
  await node.holds("akri.sh/stick", ["stick-0"]);
  await agent.logs(`cannot read ${settings.kubeconfig}`);
  const { reply } = await node.kubelet.admit("pod", "akri.sh/stick");
  expect(linkTarget(reply.devices[0].hostPath)).toBe(node.path(reply.envs.UDEV_DEVNODE));
  await node.holds(`akri.sh/${name}`, []);

  node.sysfs.remove(usb);
  await eventually(() => expect(node.sockets()).toEqual(["example.com-null.sock"]));
  expect(await agent.missingDevices()).toEqual([`${name}-0`]);
  node.sysfs.usb("1-2", { idVendor: "10c4" });
  await node.restartKubelet();
  await node.holds("akri.sh/stick", ["stick-0"]);
  const { envs } = await node.kubelet.allocate("akri.sh/stick", ["stick-0"]);
  expect(envs.UDEV_DEVNODE).not.toBe(reply.envs.UDEV_DEVNODE);
  expect(linkTarget(reply.devices[0].hostPath)).toBe(node.path(envs.UDEV_DEVNODE));
});

test("the node's own config takes a resource name from a Configuration, and gives it back", async () => {
  const { node, settings } = await rebootedNode();
  const agent = await node.startAgent([], settings);
  await node.holds("akri.sh/stick", ["stick-0"]);
  agent.configure(node.parse([{ ...LOCAL, name: "akri.sh/stick" }], settings));
  await node.holds("akri.sh/stick", ["null"]);
  await agent.logs("akri.sh/stick belongs to the node's own config");
  agent.configure(node.parse([], settings));
  await node.holds("akri.sh/stick", ["stick-0"]);
});

test("a second agent on the node leaves Akri to the first", async () => {
  const { node, settings } = await rebootedNode();
  await node.startAgent([], settings);
  await node.holds("akri.sh/stick", ["stick-0"]);
  const second = await node.startAgent([LOCAL], settings);
  await second.logs("cannot serve Akri: already served by another devplugd");
  await node.holds(LOCAL.name, ["null"]);
});

test.each([
  [{}, false],
  [{ akri: {} }, true],
])("with %j, whether Akri's and Kubernetes' code is loaded is %p", async (settings, loaded) => {
  const node = new TestNode();
  const script = `
    const { run } = await import("${import.meta.dir}/../../cli/run.ts");
    process.on("exit", () => console.log(Object.keys(require.cache).join("\\n")));
    await run({ config: process.env.CONFIG });
    process.exit();`;
  const env = { CONFIG: node.writeConfig([LOCAL], settings) };
  const child = Bun.spawn([process.execPath, "-e", script], { env, stderr: "ignore" });
  await node.kubelet.start();
  await node.holds(LOCAL.name, ["null"]).finally(() => child.kill());
  const modules = await child.stdout.text();
  expect(modules).toContain("/src/agent.ts");
  expect([/\/src\/akri\//, /\/src\/kube\//, /@noble/].map((part) => part.test(modules))).toEqual([
    loaded,
    loaded,
    loaded,
  ]);
  expect(modules).not.toContain("re2js/");
});
