import { describe, expect, test } from "bun:test";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { dirname, join } from "node:path";
import { afterTest, scratchDirectory, write } from "../testing/fixtures.ts";
import { kubeconfig } from "../testing/kubeconfig.ts";
import { certificate } from "../testing/tls.ts";

const HOSTS = "IP:127.0.0.1,DNS:api.test";

function apiServer({ cert, key }) {
  const server = Bun.serve({ hostname: "127.0.0.1", port: 0, tls: { cert, key }, fetch: () => Response.json("found") });
  afterTest(() => server.stop(true));
  return server;
}

/** Gets a Node in a process of its own, since the environment and the host's CAs are read once per process. */
async function get(cluster, env = {}) {
  const path = write(join(scratchDirectory(), "kubeconfig"), kubeconfig({}, cluster));
  const script = `
    import { systemClock } from "../runtime/clock.ts";
    import { KubeClient } from "./client.ts";
    import { credentialsFrom } from "./credentials.ts";
    const client = new KubeClient(credentialsFrom(() => process.argv[1]), systemClock);
    const kind = { apiVersion: "v1", kind: "Node", plural: "nodes" };
    console.log(await client.get(kind, { name: "n" }).catch(({ message }) => message));`;
  const { stdout } = Bun.spawn([process.execPath, "-e", script, path], { cwd: import.meta.dir, env });
  return (await stdout.text()).trim();
}

describe("trust", () => {
  function chain() {
    const root = certificate("root");
    const intermediate = certificate("intermediate", { issuer: root });
    const leaf = certificate("leaf", { issuer: intermediate, hosts: HOSTS });
    const server = apiServer({ cert: leaf.cert + intermediate.cert, key: leaf.key }).url.origin;
    return { root, intermediate, leaf, server };
  }

  test.each(["root", "intermediate", "leaf"])("the kubeconfig may name the %s certificate", async (name) => {
    const { server, [name]: trusted } = chain();
    expect(await get({ server, "certificate-authority": trusted.certFile })).toBe("found");
  });

  test("another intermediate of the same root is not trusted", async () => {
    const { server, root } = chain();
    const sibling = certificate("sibling", { issuer: root });
    expect(await get({ server, "certificate-authority": sibling.certFile })).toContain("issuer certificate");
  });

  test("without a CA in the kubeconfig, the host's CAs are trusted", async () => {
    const { server, root } = chain();
    expect(await get({ server })).toContain("issuer certificate");
    expect(await get({ server }, { SSL_CERT_FILE: root.certFile })).toBe("found");
    expect(await get({ server }, { SSL_CERT_DIR: dirname(root.certFile) })).toBe("found");
    expect(await get({ server }, { NODE_EXTRA_CA_CERTS: root.certFile })).toBe("found");
  });

  test("with a CA in the kubeconfig, the host's CAs are not trusted", async () => {
    const { server, root } = chain();
    const cluster = { server, "certificate-authority": certificate("other").certFile };
    expect(await get(cluster, { SSL_CERT_FILE: root.certFile })).toContain("issuer certificate");
  });
});

describe("proxies", () => {
  /** The proxy leads every tunnel to the API server, so the name `api.test` is never looked up. */
  async function setUp(host) {
    const issuer = certificate("intermediate", { issuer: certificate("root") });
    const { port } = apiServer(certificate("leaf", { issuer, hosts: HOSTS }));
    const tunnels = [];
    const proxy = createServer((socket) => {
      socket.once("data", (head) => {
        tunnels.push(String(head).split(/[ :]/)[1]);
        socket.write("HTTP/1.1 200 OK\r\n\r\n");
        const upstream = connect(port, "127.0.0.1");
        for (const end of [socket, upstream]) end.on("error", () => {});
        socket.pipe(upstream).pipe(socket);
      });
    }).listen(0, "127.0.0.1");
    await once(proxy, "listening");
    afterTest(() => void proxy.close());
    const cluster = { server: `https://${host}:${port}`, "certificate-authority": issuer.certFile };
    return { cluster, tunnels, proxy: `http://127.0.0.1:${proxy.address().port}` };
  }

  test.each([
    ["HTTPS_PROXY", "api.test", ["api.test"]],
    ["HTTPS_PROXY", "127.0.0.1", []],
    ["ALL_PROXY", "127.0.0.1", []],
  ])("with %s and a server at %s, the tunnels are %j", async (variable, host, expected) => {
    const { cluster, tunnels, proxy } = await setUp(host);
    expect([await get(cluster, { [variable]: proxy }), tunnels]).toEqual(["found", expected]);
  });

  test("proxy-url is used even for a server on loopback and in NO_PROXY", async () => {
    const { cluster, tunnels, proxy } = await setUp("127.0.0.1");
    const reply = await get({ ...cluster, "proxy-url": proxy }, { NO_PROXY: "127.0.0.1" });
    expect([reply, tunnels]).toEqual(["found", ["127.0.0.1"]]);
  });

  test("a SOCKS proxy is refused by name", async () => {
    const { cluster, proxy } = await setUp("127.0.0.1");
    const reply = await get({ ...cluster, "proxy-url": proxy.replace("http", "socks5") });
    expect(reply).toEndWith("proxy-url must be an http:// or https:// URL; SOCKS is not supported");
  });
});
