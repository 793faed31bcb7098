import { expect, test } from "bun:test";
import { spawnCli, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";
import { translate } from "./smarter.ts";

function nodeWith(text) {
  const node = new TestNode();
  for (const name of ["net/tun", "snd/controlC0", "snd/timer", "ttyS0", "ttyS1"]) node.plug(name);
  write(node.path("dev/notes"));
  return { node, file: write(node.path("conf.yaml"), text) };
}

test("each path that matches is a resource, with the vendor's name, socket, IDs and reply", async () => {
  const { node, file } = nodeWith(
    "- {devicematch: ^net/tun$, nummaxdevices: 3}\n- {devicematch: ^snd$|ttyS, nummaxdevices: 1}",
  );
  await node.kubelet.start();
  spawnCli(["as", "smarter-device-manager", "-config", file, "-logtostderr=true", "-v=0"], {
    env: { DEVPLUGD_CONFIG: node.writeConfig([]) },
  });
  await node.holds("smarter-devices/net_tun", ["0", "1", "2"]);
  for (const name of ["snd", "ttyS0", "ttyS1"]) await node.holds(`smarter-devices/${name}`, ["0"]);
  expect(node.sockets()).toEqual(["net_tun", "snd", "ttyS0", "ttyS1"].map((name) => `smarter-${name}.sock`));
  expect((await node.kubelet.allocate("smarter-devices/net_tun", ["2", "0"])).devices).toMatchObject([
    { hostPath: node.path("dev/net/tun"), containerPath: "/dev/net/tun", permissions: "rw" },
  ]);
  expect((await node.kubelet.allocate("smarter-devices/snd", ["0"])).devices).toHaveLength(2);
});

test("what cannot be served is named", () => {
  const { node, file } = nodeWith(
    "[{devicematch: nvidia-gpu, nummaxdevices: 1}, {devicematch: tty, max: 2}, {devicematch: notes, nummaxdevices: 1}]",
  );
  const { config, warnings } = translate(["-config", file], {}, "import", node.path("dev"));
  expect(config.resources).toEqual([]);
  expect(warnings).toEqual(
    ["max is ignored", "Tegra", "nummaxdevices is 0"].map((text) => expect.stringContaining(text)),
  );
});

test("a bad pattern is refused with its place", () => {
  const { file } = nodeWith("- devicematch: (tty\n  nummaxdevices: 1");
  expect(() => translate(["-config", file], {})).toThrow(`${file}:1:`);
});
