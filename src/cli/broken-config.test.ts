import { expect, test } from "bun:test";
import { chmodSync, rmSync } from "node:fs";
import { eventually } from "../testing/eventually.ts";
import { spawnCli, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";

const NULL = { name: "example.com/null", paths: "/dev/null" };
const ZERO = { name: "example.com/zero", paths: "/dev/zero" };

async function nodeWithKubelet() {
  const node = new TestNode();
  await node.kubelet.start();
  return node;
}

async function problemsOf(node) {
  return JSON.parse((await node.cli("status", "--json")).stdout).agents[0].problems;
}

async function stop(node, { child, finished }) {
  child.kill("SIGTERM");
  await finished;
  await node.kubelet.until(() => node.kubelet.lists.size === 0);
}

test("a restart serves a broken drop-in's last good resources, reports each broken file, and picks up the fix", async () => {
  const node = await nodeWithKubelet();
  const dropIn = (resources) => write(node.path("etc/conf.d/zero.yaml"), JSON.stringify({ resources }));
  dropIn(ZERO);
  const first = node.spawnAgent([NULL]);
  await node.holds(ZERO.name, ["zero"]);
  await stop(node, first);

  dropIn({ ...ZERO, replica: 2 });
  const neverGood = write(node.path("etc/conf.d/new.yaml"), "resourcs: []");
  node.spawnAgent([NULL]);
  await node.holds(ZERO.name, ["zero"]);
  expect(await problemsOf(node)).toMatchObject([
    { topic: "config", message: expect.stringMatching(/^this file's resources are not offered: \S+new.yaml:1:1/) },
    { topic: "config", message: expect.stringMatching(/^the last good config stays in use: \S+zero.yaml:1:/) },
  ]);
  const { stdout } = await node.cli("doctor");
  expect(stdout.match(/(new|zero)\.yaml/g)).toEqual(["new.yaml", "zero.yaml"]);
  expect([(await node.cli("check")).status, (await node.cli("reload")).status]).toEqual([2, 2]);

  dropIn({ ...ZERO, replicas: 2 });
  await node.holds(ZERO.name, ["zero", "zero::1"]);
  rmSync(neverGood);
  await eventually(async () => expect(await problemsOf(node)).toEqual([]));
});

test("under systemd, an agent whose only file was never good waits for the fix", async () => {
  const node = await nodeWithKubelet();
  chmodSync(write(node.path("bin/systemd-notify"), "#!/bin/sh\n"), 0o755);
  const env = { PATH: node.path("bin"), NOTIFY_SOCKET: "unused" };
  const { output } = node.spawnAgent([{ ...NULL, replica: 2 }], { env });
  await eventually(() => expect(output.stderr).toContain('did you mean "replicas"?'));
  expect(await problemsOf(node)).toMatchObject([{ topic: "config" }]);
  node.writeConfig([NULL]);
  await node.holds(NULL.name, ["null"]);
});

test("a config that cannot be stored is served, and stored once that is possible", async () => {
  const node = await nodeWithKubelet();
  const obstacle = write(node.path("state/configs"));
  node.spawnAgent([NULL]);
  await node.holds(NULL.name, ["null"]);
  expect(await problemsOf(node)).toMatchObject([{ topic: "last-good-config" }]);
  rmSync(obstacle);
  expect((await node.cli("reload")).status).toBe(0);
  expect(await problemsOf(node)).toEqual([]);
});

test("a vendor mode restarts on its last good file, but exits 2 on a bad flag or variable", async () => {
  const node = await nodeWithKubelet();
  const NAME = "devic.es/null";
  const settings = (count) =>
    write(
      node.path("vendor.yaml"),
      `devices: [{name: "null", groups: [{count: ${count}, paths: [{path: /dev/null}]}]}]`,
    );
  const flags = ["--config", node.path("vendor.yaml"), "--listen", ""];
  const start = (more = [], env = {}) =>
    spawnCli(["as", "generic-device-plugin", ...flags, ...more], {
      env: { DEVPLUGD_CONFIG: node.writeConfig([]), ...env },
    });
  const untilCount = (count) => eventually(() => expect(node.kubelet.healthy(NAME)).toHaveLength(count));

  settings("many");
  expect((await start().finished).status).toBe(2);
  settings(2);
  const first = start();
  await untilCount(2);
  await stop(node, first);
  expect((await start(["--colour"]).finished).status).toBe(2);
  expect((await start([], { LOG_LEVEL: "loud" }).finished).status).toBe(2);

  settings("many");
  start();
  await untilCount(2);
  const message = expect.stringMatching(/^the last good config stays in use: \S+vendor.yaml:1:/);
  expect(await problemsOf(node)).toContainEqual(expect.objectContaining({ topic: "config", message }));
  settings(3);
  await untilCount(3);
});
