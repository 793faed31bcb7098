import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { cannot } from "../runtime/errors.ts";
import { type Kubeconfig, parseKubeconfig } from "./kubeconfig.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])$/;

interface Identity {
  readonly token?: string;
  readonly cert?: string;
  readonly key?: string;
}

/** What one request needs to reach the server, trust it and be known to it. */
export interface Access extends Identity {
  readonly server: string;
  readonly proxy?: string;
  readonly ca?: string;
  readonly serverName?: string;
}

/** Asked before every request, so that a file that appears late or is rotated takes effect at once. */
export interface Credentials {
  access(): Promise<Access>;
  /** The server did not accept them. */
  rejected?(): void;
}

/** Uses the kubeconfig that is named at the time of each request or, if none is, the pod's service account. */
export function credentialsFrom(kubeconfig: () => string | undefined): Credentials {
  let current: KubeconfigCredentials | undefined;
  return {
    async access() {
      const path = kubeconfig();
      if (path !== current?.path) current = path ? new KubeconfigCredentials(path) : undefined;
      return current ? current.access() : inClusterAccess();
    },
    rejected: () => current?.rejected(),
  };
}

function inClusterAccess(): Access {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = process.env;
  if (!host) throw new Error("no kubeconfig is given, and this is not a pod (KUBERNETES_SERVICE_HOST is unset)");
  return {
    server: `https://${host.includes(":") ? `[${host}]` : host}:${port}`,
    ca: read(`${SERVICE_ACCOUNT}/ca.crt`),
    token: read(`${SERVICE_ACCOUNT}/token`).trim(),
  };
}

class KubeconfigCredentials implements Credentials {
  private parsed?: { readonly source: string; readonly config: Kubeconfig };
  private plugin?: Promise<() => Promise<Identity>>;

  constructor(readonly path: string) {}

  async access(): Promise<Access> {
    const source = read(this.path);
    try {
      if (this.parsed?.source !== source) {
        this.parsed = { source, config: parseKubeconfig(source) };
        this.plugin = undefined;
      }
      const { cluster, user } = this.parsed.config;
      return {
        server: checkedServer(cluster.server),
        proxy: cluster["proxy-url"] || undefined,
        serverName: cluster["tls-server-name"] || undefined,
        ca: this.content(cluster["certificate-authority-data"], cluster["certificate-authority"]),
        ...(await this.identity(user)),
      };
    } catch (error) {
      throw cannot(`use ${this.path}`, error);
    }
  }

  /** A plugin's answer is kept until it expires, which a revoked one never does. */
  rejected(): void {
    this.plugin = undefined;
  }

  private async identity(user: Kubeconfig["user"]): Promise<Identity> {
    if (user.exec) {
      const { exec } = user;
      this.plugin ??= import("./exec-plugin.ts").then(({ execPlugin }) => execPlugin(exec, dirname(this.path)));
      return (await this.plugin)();
    }
    const cert = this.content(user["client-certificate-data"], user["client-certificate"]);
    const key = this.content(user["client-key-data"], user["client-key"]);
    if (!cert !== !key) throw new Error("a client certificate and its key must be given together");
    const token = this.content(undefined, user.tokenFile) ?? user.token;
    return { cert, key, token: token?.trim() || undefined };
  }

  private content(base64: string | null | undefined, file: string | null | undefined): string | undefined {
    if (base64) return Buffer.from(base64, "base64").toString();
    return file ? read(resolve(dirname(this.path), file)) : undefined;
  }
}

function checkedServer(server: string): string {
  const url = URL.parse(server);
  if (url?.protocol === "https:" || (url?.protocol === "http:" && LOOPBACK.test(url.hostname))) {
    return server.replace(/\/+$/, "");
  }
  throw new Error(`the server must be an https:// URL, not "${server}"`);
}

function read(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    throw cannot(`read ${path}`, error);
  }
}
