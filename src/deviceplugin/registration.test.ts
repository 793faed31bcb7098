import { describe, expect, test } from "bun:test";
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from "node:fs";
import { createServer } from "node:http2";
import { join } from "node:path";
import { DevicePlugin } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { isServed, listen } from "../runtime/unix-socket.ts";
import { call, openClient, openStream } from "../standin/grpc.ts";
import { eventually } from "../testing/eventually.ts";
import { afterTest, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";

// Real sockets and the stand-in kubelet. What needs seconds to pass is in timing.test.ts, on a fake clock.

const NAME = "example.com/null";
const SOCKET = "example.com-null.sock";
const ONE = [{ name: NAME, paths: "/dev/null" }];
const THREE = [...ONE, ...["zero", "full"].map((name) => ({ name: `example.com/${name}`, paths: `/dev/${name}` }))];
const WATCHED = { registration: "plugin-watcher" };

const holdsThree = (node) => Promise.all(["null", "zero", "full"].map((id) => node.holds(`example.com/${id}`, [id])));

/** Leaves a socket file as kill -9 does. */
async function deadSocket(path) {
  const script = "Bun.listen({ unix: process.argv[1], socket: { data() {} } }); process.kill(process.pid, 'SIGKILL')";
  mkdirSync(join(path, ".."), { recursive: true });
  await Bun.spawn([process.execPath, "-e", script, path]).exited;
  expect(existsSync(path)).toBe(true);
}

test("kubelet's GOAWAY counts as its leaving at once, although a Register call is still open", async () => {
  const node = new TestNode();
  const registering = Promise.withResolvers();
  const server = createServer().on("stream", (stream) => registering.resolve(stream.on("error", () => {})));
  mkdirSync(node.path("kubelet/device-plugins"), { recursive: true });
  const listener = await listen(node.path("kubelet/device-plugins/kubelet.sock"), (socket) =>
    server.emit("connection", socket),
  );
  const agent = await node.startAgent(ONE);
  const { session } = await registering.promise;
  listener.close();
  session.goaway();
  await agent.logs("waiting for kubelet");
  await eventually(() => expect(session.destroyed).toBe(true));
});

describe("start-up", () => {
  test("an agent that starts before kubelet's directory exists waits, says so once, and registers", async () => {
    const node = new TestNode();
    const agent = await node.startAgent(ONE);
    await agent.logs("waiting for kubelet");
    await node.kubelet.start();
    await node.holds(NAME, ["null"]);
    expect(agent.lines.filter((line) => line.includes("no such file"))).toHaveLength(1);
  });

  test("a stale kubelet.sock is not taken for kubelet, so no socket is made for the wipe to take", async () => {
    const node = new TestNode();
    await deadSocket(node.path("kubelet/device-plugins/kubelet.sock"));
    const agent = await node.startAgent(ONE);
    await agent.logs("connection refused");
    expect(node.sockets()).toEqual([]);
    await node.kubelet.start();
    await node.holds(NAME, ["null"]);
    expect(node.kubelet.registrations).toHaveLength(1);
  });

  test("the socket is served before Register is called, and the first list is complete", async () => {
    const node = new TestNode();
    const seen = {};
    node.kubelet.intercept = async (_, socket, connect) => {
      seen.served = await isServed(socket);
      await connect();
    };
    await node.kubelet.start();
    const firstList = node.kubelet.until(() => node.kubelet.lists.has(NAME)).then(() => node.kubelet.healthy(NAME));
    await node.startAgent([{ name: NAME, paths: ["/dev/null", "/dev/zero", "/dev/full"] }]);
    expect(await firstList).toEqual(["null", "zero", "full"]);
    expect(seen.served).toBe(true);
  });

  test("a name too long for a socket is shortened, the same way each time", async () => {
    const name = `${"sub.".repeat(40)}example.com/${"x".repeat(63)}`;
    const { node } = await TestNode.serving(() => [{ name, paths: "/dev/null" }]);
    const [socket] = node.sockets();
    expect(socket).toMatch(/^sub\.sub.*-[0-9a-f]{12}\.sock$/);
    await node.restartKubelet();
    await node.holds(name, ["null"]);
    expect(node.sockets()).toEqual([socket]);
  });

  test("nothing but sockets is kept in device-plugins, and kubelet's files are left alone", async () => {
    const { node, kubelet, agent } = await TestNode.serving(() => ONE);
    await kubelet.admit("pod", NAME);
    const files = () => readdirSync(kubelet.settings.devicePluginsDir).sort();
    expect(files()).toEqual([SOCKET, "kubelet.sock", "kubelet_internal_checkpoint"]);
    await agent.stop();
    expect(files()).toEqual(["kubelet.sock", "kubelet_internal_checkpoint"]);
    expect(readdirSync(node.path("runtime/claims"))).toEqual([]);
  });
});

describe("kubelet restarts", () => {
  test("every resource is registered again, once", async () => {
    const { node, kubelet } = await TestNode.serving(() => THREE);
    await node.restartKubelet();
    await holdsThree(node);
    expect(kubelet.registrations).toHaveLength(6);
    expect(node.sockets()).toHaveLength(3);
  });

  test("twice in a row, and in the middle of Register", async () => {
    const { node, kubelet } = await TestNode.serving(() => THREE);
    kubelet.intercept = () => new Promise(() => {});
    await node.restartKubelet();
    await kubelet.until(() => kubelet.registrations.length === 6);
    kubelet.intercept = undefined;
    await node.restartKubelet();
    await node.restartKubelet();
    await holdsThree(node);
  });

  test("with its whole directory replaced", async () => {
    const { node, kubelet } = await TestNode.serving(() => ONE);
    kubelet.stop();
    rmSync(node.path("kubelet"), { recursive: true });
    await kubelet.start();
    await node.holds(NAME, ["null"]);
  });

  test("with every file event lost", async () => {
    const noEvents = () => ({ on() {}, close() {} });
    const { node } = await TestNode.serving(() => ONE, { watchDirectory: noEvents });
    await node.restartKubelet();
    await node.holds(NAME, ["null"]);
  });
});

describe("with kubelet still up", () => {
  test("a stream that ends is registered again", async () => {
    const { node, kubelet } = await TestNode.serving(() => ONE);
    kubelet.plugins.get(NAME).disconnect();
    await kubelet.until(() => kubelet.registrations.length === 2);
    await node.holds(NAME, ["null"]);
  });

  test("a debugging client's stream is not mistaken for kubelet's", async () => {
    const { node, kubelet } = await TestNode.serving(() => ONE);
    const client = openClient(kubelet.plugins.get(NAME).socket);
    afterTest(() => client.close());
    const stream = openStream(client, DevicePlugin.method.listAndWatch, {}).on("error", () => {});
    await new Promise((resolve) => stream.once("data", resolve));
    expect(kubelet.registrations).toHaveLength(1);
    kubelet.plugins.get(NAME).disconnect();
    await kubelet.until(() => kubelet.registrations.length === 2);
    await node.holds(NAME, ["null"]);
  });

  test.each([
    ["deleted", (path) => rmSync(path)],
    ["renamed", (path) => renameSync(path, `${path}.old`)],
  ])("a socket that is %s is put back under the open stream", async (_, disturb) => {
    const { node, kubelet } = await TestNode.serving(() => ONE);
    disturb(node.path("kubelet/device-plugins", SOCKET));
    await eventually(() => expect(node.sockets()).toEqual([SOCKET]));
    expect((await kubelet.allocate(NAME, ["null"])).devices).toHaveLength(1);
    expect(kubelet.registrations).toHaveLength(1);
  });

  test("a socket wiped between listening and kubelet's dial is made again", async () => {
    const node = new TestNode();
    node.kubelet.intercept = (_, socket, connect) => {
      node.kubelet.intercept = undefined;
      rmSync(socket);
      return connect();
    };
    await node.kubelet.start();
    await node.startAgent(ONE);
    await node.holds(NAME, ["null"]);
  });

  test("a kubelet that hangs up between the options and the list is not waited for", async () => {
    const node = new TestNode();
    node.kubelet.intercept = async (_, socket) => {
      node.kubelet.intercept = undefined;
      const client = openClient(socket);
      await call(client, DevicePlugin.method.getDevicePluginOptions, {});
      client.close();
    };
    await node.kubelet.start();
    const agent = await node.startAgent(ONE);
    await node.holds(NAME, ["null"]);
    await agent.logs("kubelet hung up before listing");
  });

  test("a resource that kubelet keeps refusing is reported once, keeps one socket, and disturbs no other", async () => {
    const node = new TestNode();
    node.kubelet.intercept = (resource, _, connect) =>
      resource === NAME ? Promise.reject(new Error("is invalid")) : connect();
    await node.kubelet.start();
    const agent = await node.startAgent(THREE);
    await node.kubelet.until(() => node.kubelet.registrations.length >= 7);
    await node.holds("example.com/zero", ["zero"]);
    expect(agent.lines.filter((line) => line.includes("is invalid"))).toEqual([`${NAME}: cannot register: is invalid`]);
    expect(node.sockets()).toHaveLength(3);
    await agent.stop();
    expect(node.sockets()).toEqual([]);
  });

  test('"already connected" gets a one-off socket name, until the next kubelet', async () => {
    const node = new TestNode();
    node.kubelet.intercept = (_, socket, connect) =>
      socket.endsWith(SOCKET) ? Promise.reject(new Error("device plugin already connected")) : connect();
    await node.kubelet.start();
    await node.startAgent(ONE);
    await node.holds(NAME, ["null"]);
    expect(node.sockets()).toEqual([expect.stringMatching(/^example\.com-null\.dpd-[0-9a-f]{6}\.sock$/)]);
    node.kubelet.intercept = undefined;
    await node.restartKubelet();
    await node.holds(NAME, ["null"]);
    expect(node.sockets()).toEqual([SOCKET]);
  });

  test("another plugin's live socket of the same name is reported and waited out", async () => {
    const node = new TestNode();
    await node.kubelet.start();
    const vendor = await listen(node.path("kubelet/device-plugins", SOCKET), (socket) => socket.destroy());
    const agent = await node.startAgent(ONE);
    await agent.logs("another process is serving it");
    expect(vendor.isReachable()).toBe(true);
    vendor.close();
    await node.holds(NAME, ["null"]);
  });
});

describe("two agents", () => {
  test("the second is refused if it has nothing of its own to serve", async () => {
    const { node, kubelet } = await TestNode.serving(() => ONE);
    await expect(node.startAgent(ONE)).rejects.toThrow(
      `${NAME} is already served by another devplugd (pid ${process.pid})`,
    );
    expect(kubelet.registrations).toHaveLength(1);
  });

  test("otherwise it serves the rest, and takes over once the first has gone", async () => {
    const { node, kubelet, agent } = await TestNode.serving(() => ONE);
    const second = await node.startAgent(THREE, WATCHED);
    await second.logs(`${NAME}: already served by another devplugd`);
    await holdsThree(node);
    expect(kubelet.registrations.filter(({ resource }) => resource === NAME)).toHaveLength(1);
    await agent.stop();
    await second.logs(`${NAME}: registered`);
    await holdsThree(node);
  });

  test("after a crash the old sockets are swept, other plugins' never, and the IDs are the same", async () => {
    const node = new TestNode();
    await node.kubelet.start();
    const crashed = node.spawnAgent([THREE[0], THREE[1], { ...THREE[2], ...WATCHED }]);
    await holdsThree(node);
    await node.kubelet.admit("pod", NAME);
    crashed.child.kill("SIGKILL");
    await crashed.finished;
    await deadSocket(node.path("kubelet/device-plugins/vendor.com-gpu.sock"));
    await deadSocket(node.path("kubelet/plugins_registry/csi-reg.sock"));
    write(node.path("kubelet/device-plugins/notes.dpd-000000.sock"));

    await node.startAgent(ONE);
    await node.holds(NAME, ["null"]);
    expect(node.sockets()).toEqual([SOCKET, "notes.dpd-000000.sock", "vendor.com-gpu.sock"]);
    expect(node.sockets("plugins_registry")).toEqual(["csi-reg.sock"]);
  });
});

describe("the plugin-watcher route", () => {
  const registry = (node) => node.sockets("plugins_registry");

  test("answers a watcher whose :authority is a path, and never uses the direct route too", async () => {
    const { node, kubelet } = await TestNode.serving(() => ONE, WATCHED);
    expect((await kubelet.allocate(NAME, ["null"])).devices).toHaveLength(1);
    await node.restartKubelet();
    await node.holds(NAME, ["null"]);
    expect(node.sockets()).toEqual([]);
    expect(registry(node)).toHaveLength(1);
  });

  test("after a refusal, offers a socket that kubelet has not seen", async () => {
    const node = new TestNode();
    node.kubelet.intercept = () => {
      node.kubelet.intercept = undefined;
      throw new Error("failed to get device plugin options");
    };
    await node.kubelet.start();
    const agent = await node.startAgent(ONE, WATCHED);
    await node.holds(NAME, ["null"]);
    await agent.logs("kubelet refused the plugin: failed to get device plugin options");
    expect(new Set(node.kubelet.registrations.map(({ socket }) => socket)).size).toBe(2);
    expect(registry(node)).toHaveLength(1);
  });

  test.each([
    ["a lost stream", (kubelet) => kubelet.plugins.get(NAME).disconnect()],
    ["a deleted socket", (kubelet) => rmSync(kubelet.plugins.get(NAME).socket)],
  ])("recovers from %s", async (_, disturb) => {
    const { node, kubelet } = await TestNode.serving(() => ONE, WATCHED);
    const before = registry(node);
    disturb(kubelet);
    await kubelet.until(() => kubelet.registrations.length === 2);
    await node.holds(NAME, ["null"]);
    expect(registry(node)).toHaveLength(1);
    expect(registry(node)).not.toEqual(before);
  });

  test("names a wrong root directory", async () => {
    const node = new TestNode();
    await node.kubelet.start();
    const agent = await node.startAgent(ONE, {
      ...WATCHED,
      kubelet: { ...node.kubelet.settings, rootDir: node.path("wrong") },
    });
    await agent.logs(`cannot listen in ${node.path("wrong/plugins_registry")}: no such file or directory`);
  });
});

describe("an edit", () => {
  const edited = async (first, ...edits) => {
    const resourcesWith = (settings, replicas) => [
      { name: NAME, paths: ["/dev/null", "/dev/zero"], replicas, ...settings },
    ];
    const { node, kubelet, agent } = await TestNode.serving(() => resourcesWith(first, 1));
    // The count of replicas shows when each edit has reached kubelet.
    for (const [index, settings] of edits.entries()) {
      await agent.configure(node.parse(resourcesWith(settings, index + 2)));
      await kubelet.until(() => kubelet.healthy(NAME).length === 2 * (index + 2));
    }
    return kubelet;
  };

  test("of placement takes effect with no new registration", async () => {
    const kubelet = await edited(...["none", "pack", "none", "spread"].map((placement) => ({ placement })));
    expect(kubelet.registrations).toHaveLength(1);
    for (const pod of ["first", "second"]) await kubelet.admit(pod, NAME, 1);
    expect(kubelet.grants.map(({ ids }) => ids[0].slice(0, 4)).sort()).toEqual(["null", "zero"]);
  });

  test("of checkBeforeStart registers again only while kubelet does not make that call", async () => {
    const kubelet = await edited(...[false, true, false, true].map((checkBeforeStart) => ({ checkBeforeStart })));
    expect(kubelet.registrations).toHaveLength(2);
    expect(kubelet.plugins.get(NAME).options.preStartRequired).toBe(true);
  });
});
