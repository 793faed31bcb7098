import { basename, dirname, join } from "node:path";
import { createClient } from "@connectrpc/connect";
import * as v from "valibot";
import { openChannel } from "../rpc/client.ts";
import { RuntimeService } from "../rpc/gen/cri/v1_pb.ts";
import { realpath } from "../runtime/async-files.ts";

const TIMEOUT_MS = 2000;

/** The CRI sockets of k3s and RKE2, k0s, MicroK8s and CRI-O. Containerd's own is last: it may serve only Docker. */
export const RUNTIME_SOCKETS = [
  "/run/k3s/containerd/containerd.sock",
  "/run/k0s/containerd.sock",
  "/var/snap/microk8s/common/run/containerd.sock",
  "/run/crio/crio.sock",
  "/run/containerd/containerd.sock",
];

const ContainerdConfig = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    containerd: v.object({}),
    enableCDI: v.nullish(v.boolean()),
    cdiSpecDirs: v.nullish(v.array(v.string())),
  }),
);

/**
 * Asks the container runtime whether it applies CDI specs from `directory`, and returns the reason if not. Containerd
 * would start the container without its device and report no error. Throws if no runtime answers.
 */
export async function cdiProblem(sockets: readonly string[], directory: string): Promise<string | undefined> {
  for (const socket of sockets) {
    const channel = await openChannel(socket).catch(() => undefined);
    if (!channel) continue;
    const { info } = await createClient(RuntimeService, channel.transport)
      .status({ verbose: true }, { timeoutMs: TIMEOUT_MS })
      .finally(channel.close);
    return cdiProblemIn(info.config, directory);
  }
  throw new Error("no container runtime answers");
}

export async function cdiProblemIn(config: string | undefined, directory: string): Promise<string | undefined> {
  const containerd = v.safeParse(ContainerdConfig, config);
  if (!containerd.success) return undefined;
  const { enableCDI, cdiSpecDirs } = containerd.output;
  if (enableCDI === false)
    return "the container runtime has CDI turned off; set enable_cdi = true in containerd's config";
  if (!enableCDI && !cdiSpecDirs) return "the container runtime has no CDI; that takes containerd 1.7.2 or later";
  if (!cdiSpecDirs || (await Promise.all(cdiSpecDirs.map(resolved))).includes(await resolved(directory)))
    return undefined;
  return `the container runtime reads CDI specs from ${cdiSpecDirs.join(" and ")}; set directories.cdi to one of those`;
}

/** Resolves links in the parent path only: /var/run links to /run, and the directory itself may not exist yet. */
async function resolved(directory: string): Promise<string> {
  return join((await realpath(dirname(directory))) ?? dirname(directory), basename(directory));
}
