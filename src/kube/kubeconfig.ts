import * as v from "valibot";
import { parse } from "yaml";

const text = v.nullish(v.string());
const entries = v.nullish(v.array(v.looseObject({ name: v.string() })), []);

const Cluster = v.object({
  server: v.string(),
  "certificate-authority": text,
  "certificate-authority-data": text,
  "tls-server-name": text,
  "proxy-url": text,
  "insecure-skip-tls-verify": v.nullish(
    v.literal(false, "devplugd always verifies the server; give certificate-authority instead"),
  ),
  extensions: entries,
});

const Exec = v.object({
  apiVersion: v.string(),
  command: v.string(),
  args: v.nullish(v.array(v.string()), []),
  env: v.nullish(v.array(v.object({ name: v.string(), value: v.nullish(v.string(), "") })), []),
  provideClusterInfo: v.nullish(v.boolean()),
});
export type Exec = v.InferOutput<typeof Exec>;

const unsupported = v.nullish(v.never("not supported; use a client certificate, token, tokenFile or exec"));

const User = v.object({
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  token: text,
  tokenFile: text,
  exec: v.nullish(Exec),
  "auth-provider": unsupported,
  username: unsupported,
  // Ignoring impersonation would use more rights than the file's author meant to give.
  as: unsupported,
});

const Context = v.object({ cluster: v.string(), user: text, namespace: text });

// Only the entries in use are checked: the file may hold others that are meant for kubectl.
const File = v.object({ "current-context": v.string(), contexts: entries, clusters: entries, users: entries });

export interface Kubeconfig {
  readonly cluster: v.InferOutput<typeof Cluster>;
  readonly user: v.InferOutput<typeof User>;
}

/**
 * The current context of a kubeconfig. The KubeConfig of @kubernetes/client-node would cost 15 MiB, and it does not
 * read `tokenFile`.
 */
export function parseKubeconfig(source: string): Kubeconfig {
  // A YAML error would otherwise quote its line, which may hold a token.
  const file = checked(File, parse(source, { prettyErrors: false, logLevel: "error" }) ?? {}, "");
  const entry = <T>(type: "context" | "cluster" | "user", name: string, schema: v.GenericSchema<unknown, T>): T => {
    const found = file[`${type}s`].find((candidate) => candidate.name === name);
    if (!found) throw new Error(`it has no ${type} named "${name}"`);
    return checked(schema, found[type] ?? {}, `${type} "${name}": `);
  };
  const context = entry("context", file["current-context"], Context);
  return {
    cluster: entry("cluster", context.cluster, Cluster),
    user: context.user ? entry("user", context.user, User) : {},
  };
}

function checked<T>(schema: v.GenericSchema<unknown, T>, value: unknown, where: string): T {
  const message = ({ input, expected }: v.BaseIssue<unknown>): string =>
    input === undefined ? "missing" : `expected ${expected?.toLowerCase()}`;
  const result = v.safeParse(schema, value, { message });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const path = v.getDotPath(issue);
  throw new Error(`${where}${path ? `${path}: ` : ""}${issue.message}`);
}
