import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { eventually } from "../../testing/eventually.ts";
import { plug, write } from "../../testing/fixtures.ts";
import { GPU, uuid } from "../../testing/nvidia/gpu-host.ts";
import { GpuNode } from "../../testing/nvidia/gpu-node.ts";
import { stripContainerPathRoot } from "./container-path-root.ts";

const ROOT = "/x86_64-bottlerocket-linux-gnu/sys-root";
const editsUnder = (inside) => ({
  deviceNodes: [{ path: `${inside}/dev/nvidia0`, ...(!inside && { hostPath: `${ROOT}/dev/nvidia0` }) }],
  mounts: [
    { hostPath: `${ROOT}/usr/lib/a.so`, containerPath: `${inside}/usr/lib/a.so` },
    { hostPath: `${ROOT}-2/b`, containerPath: `${ROOT}-2/b` },
  ],
  hooks: [
    {
      hookName: "createContainer",
      path: `${ROOT}/ctk`,
      args: [`${inside}/a::${inside}/b`, `--folder=${inside || "/"}`],
    },
    { hookName: "createRuntime", args: [`${ROOT}/a`] },
  ],
});

async function served(edits, cdi = {}, prepare = () => {}) {
  const node = await GpuNode.withSmi(1);
  const hookPath = node.host.installCtk({ gpu: { [uuid(0)]: edits } });
  prepare(node.host);
  await node.serve({ nvidia: { listStrategy: "cdi-cri", cdi: { hookPath, directory: node.path("cdi"), ...cdi } } });
  await node.holds(GPU, [uuid(0)]);
  return { node, spec: () => JSON.parse(readFileSync(node.path("cdi/k8s.device-plugin.nvidia.com-gpu.json"), "utf8")) };
}

test("containerPathRoot is taken off what a container sees, at a path boundary, and stays on the host's paths", async () => {
  const { spec } = await served(editsUnder(ROOT), { containerPathRoot: `${ROOT}/` });
  expect(spec().devices[0].containerEdits).toEqual(editsUnder(""));
});

test.each(["", "/"])("a containerPathRoot of %j changes nothing", (root) => {
  const spec = { containerEdits: editsUnder(ROOT), devices: [] };
  stripContainerPathRoot(spec, root);
  expect(spec.containerEdits).toEqual(editsUnder(ROOT));
});

test("of several specs in a row, the one of the kind asked for is written", async () => {
  const { spec } = await served({}, {}, (host) => {
    const other = JSON.stringify({ cdiVersion: "0.5.0", kind: "other/gpu", devices: [{ name: "0" }] }, undefined, 2);
    const path = host.path("ctk/--class=gpu");
    write(path, `${other}${readFileSync(path, "utf8")}\n${other}`);
  });
  expect(spec().kind).toBe("k8s.device-plugin.nvidia.com/gpu");
});

test("the spec is written again when a control node appears", async () => {
  const { node, spec } = await served({});
  const edits = { deviceNodes: [{ path: "/dev/nvidia-uvm" }] };
  node.host.installCtk({ gpu: { [uuid(0)]: edits } });
  plug(node.host.path("dev/nvidia-uvm"));
  await eventually(() => expect(spec().devices[0].containerEdits).toEqual(edits));
});
