import { describe, expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { DevicePlugin } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { call } from "../standin/grpc.ts";
import { eventually } from "../testing/eventually.ts";
import { write } from "../testing/fixtures.ts";
import { linkTarget } from "../testing/link-target.ts";
import { TestNode } from "../testing/node.ts";

const NAME = "example.com/thing";
const healthOf = (kubelet) => kubelet.lists.get(NAME)?.map(({ health }) => health);

describe("Allocate", () => {
  test("gives the configured path, permissions, extra nodes, mounts and variables", async () => {
    const { kubelet } = await TestNode.serving(() => [
      {
        name: NAME,
        paths: "/dev/null",
        containerPath: "/dev/thing",
        permissions: "r",
        extraDevices: "/dev/zero",
        mounts: ["/tmp", { hostPath: "/etc", containerPath: "/host/etc", readOnly: true }],
        env: { GREETING: "$(hello) `world`" },
      },
    ]);
    expect(await kubelet.allocate(NAME, ["null"])).toMatchObject({
      devices: [
        { hostPath: "/dev/null", containerPath: "/dev/thing", permissions: "r" },
        { hostPath: "/dev/zero", containerPath: "/dev/zero", permissions: "r" },
      ],
      mounts: [
        { hostPath: "/tmp", containerPath: "/tmp", readOnly: false },
        { hostPath: "/etc", containerPath: "/host/etc", readOnly: true },
      ],
      envs: { GREETING: "$(hello) `world`" },
    });
  });

  test.each([
    ["/dev/thing", ["/dev/thing", "/dev/thing-2"]],
    ["/dev/things/", ["/dev/things/null", "/dev/things/zero"]],
  ])("at %s gives each device once, and a path of its own", async (containerPath, expected) => {
    const { kubelet } = await TestNode.serving(() => [
      { name: NAME, paths: ["/dev/null", "/dev/zero"], replicas: 2, containerPath },
    ]);
    const { devices } = await kubelet.allocate(NAME, ["null", "null::1", "zero"]);
    expect(devices.map((node) => node.containerPath)).toEqual(expected);
  });

  test.each([
    ["spread", ["null", "zero", "null::1"]],
    ["pack", ["null", "null::1", "zero"]],
  ])("follows placement: %s", async (placement, expected) => {
    const { kubelet } = await TestNode.serving(() => [
      { name: NAME, paths: ["/dev/null", "/dev/zero"], replicas: 2, placement },
    ]);
    for (const pod of "abc") await kubelet.admit(pod, NAME);
    expect(kubelet.grants.flatMap(({ ids }) => ids)).toEqual(expected);
  });
});

test("devices are unhealthy while a mount that comes with them is missing", async () => {
  const { node, kubelet, agent } = await TestNode.serving((node) => [
    { name: NAME, paths: "/dev/null", mounts: node.path("firmware") },
  ]);
  expect(healthOf(kubelet)).toEqual(["Unhealthy"]);
  await agent.logs("firmware is missing");
  write(node.path("firmware"));
  await node.holds(NAME, ["null"]);
});

describe("a device that vanishes", () => {
  const resources = (more) => (node) => [{ name: NAME, paths: node.plug("stick"), replicas: 2, ...more }];

  test("while a pod holds it is unhealthy on all replicas, and healthy again when it is back", async () => {
    const { node, kubelet, agent } = await TestNode.serving(resources({ checkBeforeStart: true }));
    const { ids } = await kubelet.admit("holder", NAME);
    const preStart = () =>
      call(kubelet.plugins.get(NAME).client, DevicePlugin.method.preStartContainer, { devicesIds: ids });
    rmSync(node.path("dev/stick"));
    await eventually(() => expect(healthOf(kubelet)).toEqual(["Unhealthy", "Unhealthy"]));
    await agent.logs("stick is no longer found");
    await expect(preStart()).rejects.toThrow("is no longer found");
    node.plug("stick");
    await eventually(() => expect(healthOf(kubelet)).toEqual(["Healthy", "Healthy"]));
    await preStart();
  });

  test("while only an init container holds it stays listed, and shows its holder", async () => {
    const { node, kubelet, agent } = await TestNode.serving(resources());
    await kubelet.admit("holder", NAME, 1, true);
    rmSync(node.path("dev/stick"));
    await eventually(() => expect(healthOf(kubelet)).toEqual(["Unhealthy", "Unhealthy"]));
    const [{ devices }] = (await agent.report()).resources;
    expect(devices).toMatchObject([{ healthy: false, holders: [{ pod: "holder" }] }]);
    kubelet.deletePod("holder");
    await eventually(() => expect(healthOf(kubelet)).toEqual([]));
  });

  test("while the agent is away is still listed for the pod that holds it", async () => {
    const { node, kubelet, agent } = await TestNode.serving(resources());
    await kubelet.admit("holder", NAME);
    await agent.stop();
    rmSync(node.path("dev/stick"));
    const next = await node.startAgent([{ name: NAME, paths: node.path("dev/stick"), replicas: 2 }]);
    await eventually(() => expect(healthOf(kubelet)).toEqual(["Unhealthy", "Unhealthy"]));
    expect(await next.missingDevices()).toEqual([`${NAME} ${node.path("dev/stick")}`]);
  });

  test.each([
    ["unhealthy-while-held", false, []],
    ["unhealthy", false, ["Unhealthy", "Unhealthy"]],
    ["remove", true, []],
  ])("follows vanished: %s", async (vanished, held, expected) => {
    const { node, kubelet } = await TestNode.serving(resources({ vanished }));
    if (held) await kubelet.admit("holder", NAME);
    rmSync(node.path("dev/stick"));
    await eventually(() => expect(healthOf(kubelet)).toEqual(expected));
  });
});

test("a list over kubelet's limit is refused for that resource alone", async () => {
  const node = new TestNode();
  await node.kubelet.start();
  const agent = await node.startAgent([
    { name: "example.com/huge", paths: "/dev/null", replicas: 1_000_000 },
    { name: NAME, paths: "/dev/zero" },
  ]);
  await node.holds(NAME, ["zero"]);
  await agent.logs(
    "example.com/huge: 1 x 1000000 replicas would exceed kubelet's 4 MiB limit on a device list; at most 159459 replicas fit",
  );
  expect(node.sockets()).toEqual(["example.com-thing.sock"]);
});

test("an edit that is too large changes nothing: the old source, devices and links serve on", async () => {
  const node = new TestNode();
  const stick = node.sysfs.stick("1-1", "ttyUSB0", "A");
  await node.kubelet.start();
  const before = { name: NAME, usb: { vendor: "10c4", subsystem: "tty" } };
  const agent = await node.startAgent([before]);
  await eventually(() => expect(node.kubelet.healthy(NAME)).toHaveLength(1));
  const ids = node.kubelet.healthy(NAME);
  const reply = await node.kubelet.allocate(NAME, ids);
  const link = reply.devices[0].hostPath;

  agent.configure(node.parse([{ name: NAME, paths: "/dev/null", replicas: 1_000_000, permissions: "r" }]));
  await agent.logs("would exceed kubelet's 4 MiB limit");
  expect([node.kubelet.healthy(NAME), await node.kubelet.allocate(NAME, ids)]).toEqual([ids, reply]);
  expect(linkTarget(link)).toEndWith("ttyUSB0");

  node.sysfs.remove(stick);
  node.sysfs.stick("1-1", "ttyUSB1", "A");
  await eventually(() => expect(linkTarget(link)).toEndWith("ttyUSB1"));
  expect(agent.problems.list()).toMatchObject([{ topic: "size" }]);
  agent.configure(node.parse([before]));
  await eventually(() => expect(agent.problems.list()).toEqual([]));
});
