import { resolve } from "node:path";
import { ExecAuth } from "@kubernetes/client-node/dist/exec_auth.js";
import { cannot } from "../runtime/errors.ts";

interface Exec {
  readonly apiVersion: string;
  readonly command: string;
  readonly env?: unknown;
}

/** A kubeconfig's credential plugin, as the kubelets of managed clusters use. It runs again once its answer expires. */
export function execPlugin(
  exec: Exec,
  directory: string,
): () => Promise<{ token?: string; cert?: string; key?: string }> {
  // The library runs the program, since it also parses the answer and keeps it until it expires.
  const auth = new ExecAuth();
  const request = { apiVersion: exec.apiVersion, kind: "ExecCredential", spec: { interactive: false } };
  const env = [exec.env ?? [], { name: "KUBERNETES_EXEC_INFO", value: JSON.stringify(request) }].flat();
  const command = exec.command.includes("/") ? resolve(directory, exec.command) : exec.command;

  return async () => {
    const answer: { headers: Record<string, string>; cert?: string; key?: string } = { headers: {} };
    try {
      await auth.applyAuthentication({ name: "user", exec: { ...exec, command, env } }, answer);
    } catch (error) {
      throw cannot(`get credentials from ${command}`, error);
    }
    return { token: answer.headers.Authorization?.replace("Bearer ", ""), cert: answer.cert, key: answer.key };
  };
}
