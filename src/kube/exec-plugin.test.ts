import { expect, test } from "bun:test";
import { chmodSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { systemClock } from "../runtime/clock.ts";
import { eventually } from "../testing/eventually.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { afterTest, scratchDirectory, write } from "../testing/fixtures.ts";
import { kubeconfig } from "../testing/kubeconfig.ts";
import { KubeClient } from "./client.ts";
import { credentialsFrom } from "./credentials.ts";

const THING = { apiVersion: "v1", kind: "Thing", plural: "things" };
const API_VERSION = "client.authentication.k8s.io/v1";
const answer = (status) => `echo '${JSON.stringify({ status })}'`;
/** Gives the tokens t1, t2 and so on. */
const COUNTING = `echo "{\\"status\\": {\\"token\\": \\"t$(wc -l <runs)\\"}}"`;

/** The plugin is a shell script that notes each run. The server replies with the token that it was sent. */
function setUp(script, { exec, user, cluster, clock = systemClock, refuse = () => false } = {}) {
  const directory = scratchDirectory();
  const plugin = write(join(directory, "plugin"), `#!/bin/sh\ncd ${directory}\necho $$ >>runs\n${script}\n`);
  chmodSync(plugin, 0o755);
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch({ headers }) {
      const token = headers.get("authorization")?.replace("Bearer ", "") ?? "none";
      return Response.json(token, { status: (await refuse(token)) ? 401 : 200 });
    },
  });
  afterTest(() => server.stop(true));
  const text = kubeconfig(
    { ...user, exec: { apiVersion: API_VERSION, command: "./plugin", ...exec } },
    { server: server.url.origin, ...cluster },
  );
  const path = write(join(directory, "kubeconfig"), text);
  const credentials = credentialsFrom(() => path, clock);
  const get = (call) => new KubeClient(credentials, clock).get(THING, { name: "a" }, call).catch((e) => e.message);
  const lines = (name) => {
    const file = join(directory, name);
    return existsSync(file) ? readFileSync(file, "utf8").split("\n").filter(Boolean) : [];
  };
  return { get, lines, plugin, credentials, server: server.url.origin };
}

const times = (count, act) => Promise.all(Array.from({ length: count }, act));

function isRunning(pid) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

test("requests of all clients share one run, and its answer is kept", async () => {
  const { get, lines } = setUp(COUNTING);
  expect([...(await times(8, () => get())), await get()]).toEqual(Array(9).fill("t1"));
  expect(lines("runs")).toHaveLength(1);
});

test.each([
  ["2001-01-01T00:00:00Z", 2],
  ["2999-01-01T00:00:00Z", 1],
])("with an answer that expires at %s, two requests take %d runs", async (expirationTimestamp, runs) => {
  const { get, lines } = setUp(answer({ token: "t", expirationTimestamp }));
  expect([await get(), await get(), lines("runs").length]).toEqual(["t", "t", runs]);
});

test("a refused token is replaced once, even if another refusal of it arrives late", async () => {
  const replies = [Promise.withResolvers(), Promise.withResolvers()];
  let arrived = 0;
  const { get } = setUp(COUNTING, { refuse: (token) => token === "t1" && replies[arrived++].promise });
  const refused = [get(), get()];
  await eventually(() => expect(arrived).toBe(2));
  replies[0].resolve(true);
  expect(await Promise.race(refused)).toContain("401");
  expect(await get()).toBe("t2");
  replies[1].resolve(true);
  await Promise.all(refused);
  expect(await get()).toBe("t2");
});

test("a plugin that hangs runs once, is named in each error, and is killed with its children", async () => {
  const clock = new FakeClock();
  const script = `[ -e child ] && { ${COUNTING}; exit; }\nsleep 600 & echo $! >child; wait`;
  const { get, lines, plugin } = setUp(script, { clock });
  const patient = get({ timeoutMs: 60_000 });
  await eventually(() => expect(lines("child")).toHaveLength(1));
  for (let retry = 0; retry < 5; retry++) {
    const hasty = get({ timeoutMs: 3000 });
    clock.advance(3000);
    expect(await hasty).toEndWith(`cannot get credentials from ${plugin}: no answer in 3 s`);
  }
  const processes = [...lines("runs"), ...lines("child")];
  expect(processes.map(isRunning)).toEqual([true, true]);

  clock.advance(15_000);
  expect(await patient).toEndWith(`cannot get credentials from ${plugin}: it was killed after 30 s`);
  await eventually(() => expect(processes.map(isRunning)).toEqual([false, false]));
  expect(await get()).toBe("t2");
});

test("a child that keeps the plugin's output open delays no request, and is left running", async () => {
  const { get, lines } = setUp(`sleep 600 & echo $! >child\n${COUNTING}`);
  const token = await get();
  afterTest(() => void process.kill(Number(lines("child")[0])));
  expect([token, isRunning(lines("child")[0])]).toEqual(["t1", true]);
});

test("a plugin that fails leaves no child behind", async () => {
  const { get, lines } = setUp("sleep 600 & echo $! >child; exit 1");
  expect(await get()).toEndWith("it exited with status 1");
  await eventually(() => expect(lines("child").map(isRunning)).toEqual([false]));
});

test("a plugin's stdin is empty", async () => {
  expect(await setUp(`cat; ${COUNTING}`).get()).toBe("t1");
});

test("a plugin gets its arguments as they are written, and its variables", async () => {
  const exec = { args: ["a b", "$HOME"], env: [{ name: "REGION", value: "north" }] };
  const { get, lines } = setUp(`printf '%s\\n' "$@" "$REGION" >seen; ${COUNTING}`, { exec });
  await get();
  expect(lines("seen")).toEqual(["a b", "$HOME", "north"]);
});

test.each([true, false])("with provideClusterInfo: %p, the plugin is told of the cluster or not", async (provided) => {
  const settings = { "certificate-authority-data": btoa("CA"), "tls-server-name": "api.test" };
  const extensions = [
    { name: "other", extension: "no" },
    { name: "client.authentication.k8s.io/exec", extension: { audience: "a" } },
  ];
  const { get, lines, server } = setUp(`printenv KUBERNETES_EXEC_INFO >info; ${COUNTING}`, {
    exec: { provideClusterInfo: provided },
    cluster: { ...settings, extensions },
  });
  await get();
  const cluster = provided ? { server, ...settings, config: { audience: "a" } } : undefined;
  const spec = { interactive: false, cluster };
  expect(JSON.parse(lines("info")[0])).toEqual({ apiVersion: API_VERSION, kind: "ExecCredential", spec });
});

test.each([
  [{ token: "given" }, { token: "given" }],
  [
    { "client-certificate-data": btoa("cert"), "client-key-data": btoa("key") },
    { cert: "cert", key: "key" },
  ],
])("%j in the kubeconfig wins over the plugin", async (user, identity) => {
  const { credentials, lines, server } = setUp(COUNTING, { user });
  expect([await credentials.access(), lines("runs")]).toEqual([{ server, ...identity }, []]);
});

test("a plugin may give a client certificate", async () => {
  const { credentials, server } = setUp(answer({ clientCertificateData: "cert", clientKeyData: "key" }));
  expect(await credentials.access()).toEqual({ server, cert: "cert", key: "key" });
});

test.each([
  ["echo secret; echo 'not logged in' >&2; exit 3", "it exited with status 3: not logged in"],
  ["kill -TERM $$", "it was ended by SIGTERM"],
  ["yes secret", "it printed more than 1 MiB"],
  ["echo secret", "its output is not an ExecCredential in JSON"],
  [answer({ token: ["secret"] }), "its output is not an ExecCredential in JSON"],
  [answer({}), "it gave neither a token nor a client certificate"],
  [answer({ token: "t", clientKeyData: "secret" }), "a client certificate and its key must be given together"],
])("the failure of `%s` is explained without quoting its output", async (script, cause) => {
  const { get, plugin } = setUp(script);
  expect(await get()).toEndWith(`cannot get credentials from ${plugin}: ${cause}`);
});
