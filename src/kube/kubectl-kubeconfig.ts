import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import * as v from "valibot";
import { parse } from "yaml";
import { readText } from "../runtime/async-files.ts";
import { cannot, InputError } from "../runtime/errors.ts";

const PATH_KEYS = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];
const entries = v.nullish(v.array(v.unknown()), []);
const File = v.object({
  "current-context": v.nullish(v.string()),
  contexts: entries,
  clusters: entries,
  users: entries,
});

/** Merges the files of KUBECONFIG, or else ~/.kube/config, as kubectl does: the first that has a name wins. */
export async function kubectlKubeconfig(list = process.env.KUBECONFIG): Promise<{ path: string; source: string }> {
  const paths = list ? list.split(":").filter(Boolean) : [join(homedir(), ".kube/config")];
  const files = (await Promise.all(paths.map(read))).flat();
  if (files.length === 0) throw new InputError(`There is no kubeconfig at ${paths.join(" or ")}; set KUBECONFIG.`);
  const merged = {
    "current-context": files.map((file) => file["current-context"]).find(Boolean),
    ...Object.fromEntries(
      (["contexts", "clusters", "users"] as const).map((key) => [key, files.flatMap((file) => file[key])]),
    ),
  };
  return { path: paths.join(":"), source: JSON.stringify(merged) };
}

/** Makes the paths in it absolute, since each is relative to its own file. */
async function read(path: string): Promise<v.InferOutput<typeof File>[]> {
  const absolute = (key: unknown, value: unknown): unknown =>
    typeof value === "string" &&
    value &&
    (PATH_KEYS.includes(String(key)) || (key === "command" && value.includes("/")))
      ? resolve(dirname(path), value)
      : value;
  try {
    const text = await readText(path);
    if (text === undefined) return [];
    const document = parse(text, absolute, { prettyErrors: false, logLevel: "error" }) ?? {};
    return [v.parse(File, document, { message: "it is no kubeconfig" })];
  } catch (error) {
    throw new InputError(cannot(`read ${path}`, error).message);
  }
}
