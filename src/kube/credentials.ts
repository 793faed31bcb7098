import * as fs from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { KUBELET_KUBECONFIG } from "../model/names.ts";
import { guarded } from "../runtime/async-files.ts";
import { type Clock, systemClock } from "../runtime/clock.ts";
import { cannot } from "../runtime/errors.ts";
import { ExecPlugin } from "./exec-plugin.ts";
import { checkedIdentity, type Identity } from "./identity.ts";
import { type Kubeconfig, parseKubeconfig } from "./kubeconfig.ts";
import { findKubeletKubeconfig } from "./kubelet-kubeconfig.ts";
import { isLoopback, proxyFor } from "./proxy.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";
const ROTATION_MS = 20;
/** The cluster extension that holds a credential plugin's settings. */
const EXEC_EXTENSION = "client.authentication.k8s.io/exec";

/** What one request needs to reach the server, verify it and authenticate to it. */
export interface Access extends Identity {
  readonly server: string;
  /** Absent for a direct connection. */
  readonly proxy?: string;
  /** Absent to trust the host's CAs. */
  readonly ca?: string;
  readonly serverName?: string;
}

export interface Credentials {
  /** Called before every request, so that a file that appears late or is rotated takes effect at once. */
  access(signal?: AbortSignal): Promise<Access>;
  /** Called when the server has answered 401 to this identity. */
  rejected?(identity: Identity): void;
}

/** Uses the kubeconfig that is named at the time of each request or, if none is, the pod's service account. */
export function credentialsFrom(kubeconfig: () => string | undefined, clock: Clock = systemClock): Credentials {
  let current: KubeconfigCredentials | undefined;
  let kubeletPath: string | undefined;
  return {
    async access(signal) {
      const named = kubeconfig();
      if (named === KUBELET_KUBECONFIG) kubeletPath ??= await findKubeletKubeconfig();
      const path = named === KUBELET_KUBECONFIG ? kubeletPath : named;
      if (path !== current?.path) current = path ? new KubeconfigCredentials(path, clock) : undefined;
      return (current ? current.access(signal) : inClusterAccess()).catch((error: unknown) => {
        kubeletPath = undefined;
        throw error;
      });
    },
    rejected(identity) {
      kubeletPath = undefined;
      current?.rejected(identity);
    },
  };
}

/** Uses what kubectl would. */
export async function kubectlCredentials(): Promise<Credentials> {
  const { kubectlKubeconfig } = await import("./kubectl-kubeconfig.ts");
  const { path, source } = await kubectlKubeconfig();
  return new KubeconfigCredentials(path, systemClock, source);
}

async function inClusterAccess(): Promise<Access> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = process.env;
  if (!host) throw new Error("no kubeconfig is given, and this is not a pod (KUBERNETES_SERVICE_HOST is unset)");
  return {
    ...routeTo(`https://${host.includes(":") ? `[${host}]` : host}:${port}`, undefined),
    ca: await read(`${SERVICE_ACCOUNT}/ca.crt`),
    token: (await read(`${SERVICE_ACCOUNT}/token`)).trim(),
  };
}

class KubeconfigCredentials implements Credentials {
  private parsed?: { readonly source: string; readonly config: Kubeconfig; readonly plugin?: ExecPlugin };

  constructor(
    readonly path: string,
    private readonly clock: Clock,
    /** Stands for the file's text. */
    private readonly source?: string,
  ) {}

  async access(signal?: AbortSignal): Promise<Access> {
    const source = this.source ?? (await read(this.path));
    try {
      if (this.parsed?.source !== source) {
        const config = parseKubeconfig(source);
        const { exec } = config.user;
        this.parsed = {
          source,
          config,
          plugin: exec ? new ExecPlugin(exec, dirname(this.path), this.clock) : undefined,
        };
      }
      const { config, plugin } = this.parsed;
      const { cluster, user } = config;
      const ca = await this.content(cluster["certificate-authority-data"], cluster["certificate-authority"]);
      const route = routeTo(cluster.server, cluster["proxy-url"]);
      const given = checkedIdentity(await this.token(user), ...(await this.keyPair(user)));
      // As in client-go, the plugin runs only if the kubeconfig gives no token and no certificate.
      const identity =
        plugin && !given.token && !given.cert ? await plugin.identity(infoOf(cluster, ca), signal) : given;
      return { ...route, ...identity, ca, serverName: cluster["tls-server-name"] || undefined };
    } catch (error) {
      throw cannot(`use ${this.path}`, error);
    }
  }

  rejected(identity: Identity): void {
    this.parsed?.plugin?.rejected(identity);
  }

  /** Kubelet keeps both in one file, behind a link that it removes and makes again at each rotation. */
  private async keyPair(user: Kubeconfig["user"]): Promise<[cert: string | undefined, key: string | undefined]> {
    const { "client-certificate": certFile, "client-key": keyFile } = user;
    const readCert = (): Promise<string | undefined> => this.content(user["client-certificate-data"], certFile);
    if (!certFile || certFile !== keyFile || user["client-certificate-data"] || user["client-key-data"]) {
      return [await readCert(), await this.content(user["client-key-data"], keyFile)];
    }
    const both = await readCert().catch(() => Bun.sleep(ROTATION_MS).then(readCert));
    return [both, both];
  }

  /** `tokenFile` wins, and `token` is used while that file is empty or cannot be read. */
  private async token({ token, tokenFile }: Kubeconfig["user"]): Promise<string | null | undefined> {
    try {
      const stored = (await this.content(undefined, tokenFile))?.trim();
      if (stored === "") throw new Error(`the token file ${tokenFile} is empty`);
      return stored ?? token;
    } catch (error) {
      if (!token) throw error;
      return token;
    }
  }

  private async content(
    base64: string | null | undefined,
    file: string | null | undefined,
  ): Promise<string | undefined> {
    if (base64) return Buffer.from(base64, "base64").toString();
    return file ? read(resolve(dirname(this.path), file)) : undefined;
  }
}

function routeTo(server: string, proxyUrl: string | null | undefined): Pick<Access, "server" | "proxy"> {
  const url = URL.parse(server);
  if (url?.protocol === "https:" || (url?.protocol === "http:" && isLoopback(url))) {
    return { server: server.replace(/\/+$/, ""), proxy: proxyFor(url, proxyUrl) };
  }
  throw new Error(`the server must be an https:// URL, not "${server}"`);
}

/** The `spec.cluster` of an ExecCredential. */
function infoOf(cluster: Kubeconfig["cluster"], ca: string | undefined): object {
  return {
    server: cluster.server,
    "tls-server-name": cluster["tls-server-name"] || undefined,
    "certificate-authority-data": ca && Buffer.from(ca).toString("base64"),
    "proxy-url": cluster["proxy-url"] || undefined,
    config: cluster.extensions.find(({ name }) => name === EXEC_EXTENSION)?.extension,
  };
}

async function read(path: string): Promise<string> {
  try {
    return await guarded(path, () => fs.readFile(path, "utf8"));
  } catch (error) {
    throw cannot(`read ${path}`, error);
  }
}
