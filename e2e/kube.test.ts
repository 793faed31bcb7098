import { afterAll, afterEach, beforeAll, describe, expect, test } from "bun:test";
import { existsSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { POD } from "../src/akri/controller/objects.ts";
import { CONFIGURATION } from "../src/akri/objects.ts";
import { Informer } from "../src/kube/informer.ts";
import { withoutManagedFields } from "../src/kube/objects.ts";
import { systemClock } from "../src/runtime/clock.ts";
import { eventually } from "../src/testing/eventually.ts";
import { recordLog } from "../src/testing/fixtures.ts";
import { brokerPodSpec } from "./akri/controller.ts";
import { type AkriSetup, setUpAkri } from "./akri/setup.ts";
import { adminClient, pkiOf, tokenOf, writeKubeconfig } from "./rig/api.ts";
import { BINARY, Cluster } from "./rig/cluster.ts";
import { slowTest } from "./rig/tiers.ts";

let cluster: Cluster;
let admin: AkriSetup["admin"];
beforeAll(async () => {
  cluster = await Cluster.up();
  ({ admin } = await setUpAkri(cluster));
}, 600_000);
afterAll(() => cluster?.down());

describe("the compiled binary", () => {
  const HOME = "/run/credentials-test";
  const ACCEPTED = "in sync with the cluster";

  /** Starts a controller, and gives a function that waits for a line in its log. */
  async function start(user, server = {}, ...flags) {
    await writeKubeconfig(cluster, `${HOME}/kubeconfig`, user, server);
    const log = await cluster.follow("client");
    const command = [BINARY, "akri-controller", "--kubeconfig", `${HOME}/kubeconfig`];
    await cluster.run("systemd-run", "--collect", "--unit", "client", ...flags, ...command);
    return (text) => eventually(async () => expect(await log()).toMatch(text));
  }
  afterEach(() => cluster.attempt("systemctl", "stop", "client"));

  /** A certificate and its key in one file, as kubelet keeps them. */
  async function issue(name, group) {
    const [pki, path] = [await pkiOf(cluster), `${HOME}/${name}.pem`];
    const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=${group}/CN=${name}`;
    const signed = `-CA ${pki}/ca.crt -CAkey ${pki}/ca.key -addext basicConstraints=CA:FALSE -keyout /dev/stdout`;
    cluster.write(path, `${await cluster.run("sh", "-c", `openssl ${request} ${signed} | cat`)}\n`);
    return path;
  }

  test("follows a client certificate that is rotated", async () => {
    const [first, second] = [await issue("first", "nobody"), await issue("second", "devplugd:akri-controller")];
    const current = cluster.path(`${HOME}/current.pem`);
    symlinkSync(first, current);
    const untilLogged = await start({ "client-certificate": "current.pem", "client-key": "current.pem" });
    await untilLogged('User "first" cannot get');
    rmSync(current);
    symlinkSync(second, current);
    await untilLogged(ACCEPTED);
  });

  test("takes a client certificate from the kubeconfig itself", async () => {
    const data = readFileSync(cluster.path(await issue("inline", "devplugd:akri-controller")), "base64");
    await (await start({ "client-certificate-data": data, "client-key-data": data }))(ACCEPTED);
  });

  test("follows a token file that is rotated", async () => {
    cluster.write(`${HOME}/token`, "expired\n");
    const untilLogged = await start({ tokenFile: "token" });
    await untilLogged("Unauthorized");
    cluster.write(`${HOME}/token`, `${await tokenOf(cluster, "devplugd-akri-controller")}\n`);
    await untilLogged(ACCEPTED);
  });

  test("asks a credential plugin, and again once its answer is refused", async () => {
    const answer = (token) => cluster.write(`${HOME}/answer`, JSON.stringify({ status: { token } }));
    answer("revoked");
    const exec = { apiVersion: "client.authentication.k8s.io/v1", command: "cat", args: [`${HOME}/answer`] };
    const untilLogged = await start({ exec });
    await untilLogged("Unauthorized");
    answer(await tokenOf(cluster, "devplugd-akri-controller"));
    await untilLogged(ACCEPTED);
  });

  test("refuses a server that its CA did not sign, whatever the environment says", async () => {
    const other = await cluster.run(
      "sh",
      "-c",
      "openssl req -x509 -newkey rsa -nodes -subj /CN=other -keyout /dev/null",
    );
    const server = { "certificate-authority-data": btoa(other) };
    const untilLogged = await start({ token: "secret" }, server, "--setenv", "NODE_TLS_REJECT_UNAUTHORIZED=0");
    await untilLogged(/cannot get Lease.*unable to get local issuer certificate/);
  });

  test("refuses a certificate for another name, unless tls-server-name gives that name", async () => {
    const user = { token: await tokenOf(cluster, "devplugd-akri-controller") };
    const server = "https://127.0.0.2:6443";
    const untilLogged = await start(user, { server });
    await untilLogged(/cannot get Lease.*(ALTNAME|altnames)/);
    await writeKubeconfig(cluster, `${HOME}/kubeconfig`, user, { server, "tls-server-name": "127.0.0.1" });
    await untilLogged(ACCEPTED);
  });

  test("uses the account of the pod that it runs in", async () => {
    const paths = ["/lib", "/usr/lib", "/lib64", BINARY].filter((path) => existsSync(path));
    const pod = brokerPodSpec({
      command: [BINARY, "akri-controller"],
      // The rig has no kube-proxy to lead from the Service's address to this one.
      env: Object.entries({ HOST: "192.0.2.1", PORT: "6443" }).map(([name, value]) => ({
        name: `KUBERNETES_SERVICE_${name}`,
        value,
      })),
      volumeMounts: paths.map((mountPath, index) => ({ name: `host-${index}`, mountPath, readOnly: true })),
    });
    const volumes = paths.map((path, index) => ({ name: `host-${index}`, hostPath: { path } }));
    const spec = {
      ...pod,
      volumes,
      serviceAccountName: "devplugd-akri-controller",
      automountServiceAccountToken: true,
    };
    const { metadata } = await admin.create(POD, { metadata: { namespace: "kube-system", name: "client" }, spec });
    await eventually(async () =>
      expect(await cluster.run("kubectl", "logs", "-n", "kube-system", "client")).toContain(ACCEPTED),
    );
    await admin.delete(POD, metadata, {});
  });
});

slowTest(
  "an informer pages, resumes a broken watch, and lists anew once the server has forgotten its place",
  async () => {
    const at = (name) => ({ namespace: "default", name });
    const create = (name) => admin.create(CONFIGURATION, { metadata: at(name) });
    await Promise.all(Array.from({ length: 300 }, (_, index) => create(`c${index}`)));

    let connection = new AbortController();
    const requests = [];
    const client = await adminClient(cluster, (url, init) => {
      if (!connection.signal.aborted) requests.push(/watch=true/.test(url) ? "watch" : "page");
      return fetch(url, { ...init, signal: AbortSignal.any([init.signal, connection.signal]) });
    });
    const changes = [];
    const { problems } = recordLog();
    const informer = new Informer({
      client,
      clock: systemClock,
      problems,
      kind: CONFIGURATION,
      keep: withoutManagedFields,
      onChange: (key, current) => changes.push(`${current ? "+" : "-"}${key}`),
    });
    const whileDisconnected = async (act) => {
      connection.abort();
      await eventually(() => expect(problems.list()).toHaveLength(1));
      changes.length = requests.length = 0;
      await act();
      connection = new AbortController();
      await eventually(() => expect([changes.length, problems.list()]).toEqual([2, []]));
    };

    try {
      await eventually(() => expect(requests).toEqual(["page", "page", "watch"]));
      expect(new Set(changes).size).toBe(300);

      await whileDisconnected(async () => {
        await admin.delete(CONFIGURATION, at("c0"), {});
        await create("early");
      });
      expect([requests, changes]).toEqual([["watch"], ["-default/c0", "+default/early"]]);

      await whileDisconnected(async () => {
        await admin.delete(CONFIGURATION, at("c1"), {});
        await create("late");
        await cluster.systemctl("restart", "apiserver");
        await eventually(() => cluster.run("kubectl", "get", "akric", "late"), 60_000);
      });
      expect(requests).toContain("page");
      expect(changes).toEqual(["-default/c1", "+default/late"]);
    } finally {
      await informer.stop();
    }
  },
);
