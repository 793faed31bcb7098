import { expect, test } from "bun:test";
import { instanceHash } from "../../../akri/names.ts";
import { discovered } from "../../../testing/akri-node.ts";
import { eventually } from "../../../testing/eventually.ts";
import { TestHandler } from "../../../testing/external-handler.ts";
import { write } from "../../../testing/fixtures.ts";
import { TestNode } from "../../../testing/node.ts";

/** A node with no API server, with a stored Configuration of each name that uses the handler of that name. */
async function rebootedNode(...names) {
  const node = new TestNode();
  for (const name of names) {
    const stored = {
      version: 1,
      node: "worker",
      identity: { namespace: "default", name, uid: name, creationTimestamp: "" },
      recipe: { handler: { name, details: "", properties: {} }, capacity: 1, brokerProperties: {} },
      found: { shared: false, devices: [discovered("old")] },
      claims: [],
    };
    write(node.path(`state/akri/default/${name}/served.json`), JSON.stringify(stored));
  }
  await node.kubelet.start();
  const settings = { akri: {}, nodeName: "worker", kubeconfig: node.path("kubeconfig") };
  const agent = await node.startAgent([], settings);
  const serves = (configuration, ids) =>
    eventually(async () => {
      const { instances } = (await agent.report()).akri.find(({ name }) => name === configuration);
      expect(instances).toEqual(ids.map((id) => `${configuration}-${instanceHash(id, "worker")}`));
    });
  return { node, agent, settings, serves };
}

test("a failing handler removes only its own Configuration's devices, and only after the grace period", async () => {
  const { node, agent, settings, serves } = await rebootedNode("good", "bad");
  await agent.logs('Configuration default/bad: the handler "bad" is not registered');
  await new TestHandler(node.path("handlers"), { name: "bad" }).start([""]);
  await agent.logs("device 1 has no id");
  const good = await new TestHandler(node.path("handlers"), { name: "good" }).start(["new"]);
  await serves("good", ["new"]);
  await serves("bad", ["old"]);

  agent.configure(node.parse([], { ...settings, handlers: { graceSeconds: 1 } }));
  good.send(["newer"]);
  await serves("bad", []);
  await serves("good", ["newer"]);
});
