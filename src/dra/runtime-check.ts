import { realpathSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { createClient } from "@connectrpc/connect";
import * as v from "valibot";
import { openChannel } from "../rpc/client.ts";
import { RuntimeService } from "../rpc/gen/cri/v1_pb.ts";
import { unlessMissing } from "../runtime/files.ts";

const TIMEOUT_MS = 2000;

/** Of k3s and RKE2, k0s, MicroK8s, CRI-O, and last containerd's own, which may be there only for Docker. */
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
 * Why the runtime would not apply a spec in `directory`. Containerd then starts the container without its device, and
 * says nothing. Throws while no runtime answers.
 */
export async function cdiFault(sockets: readonly string[], directory: string): Promise<string | undefined> {
  for (const socket of sockets) {
    const channel = await openChannel(socket).catch(() => undefined);
    if (!channel) continue;
    const { info } = await createClient(RuntimeService, channel.transport)
      .status({ verbose: true }, { timeoutMs: TIMEOUT_MS })
      .finally(channel.close);
    return judge(info.config, directory);
  }
  throw new Error("no container runtime answers");
}

export function judge(config: string | undefined, directory: string): string | undefined {
  const containerd = v.safeParse(ContainerdConfig, config);
  if (!containerd.success) return undefined;
  const { enableCDI, cdiSpecDirs } = containerd.output;
  if (enableCDI === false)
    return "the container runtime has CDI turned off; set enable_cdi = true in containerd's config";
  if (!enableCDI && !cdiSpecDirs) return "the container runtime has no CDI; that takes containerd 1.7.2 or later";
  if (!cdiSpecDirs || cdiSpecDirs.some((one) => resolved(one) === resolved(directory))) return undefined;
  return `the container runtime reads CDI specs from ${cdiSpecDirs.join(" and ")}; set directories.cdi to one of those`;
}

/** /var/run is a link to /run, and the directory itself may not be there yet. */
function resolved(directory: string): string {
  return join(unlessMissing(() => realpathSync(dirname(directory))) ?? dirname(directory), basename(directory));
}
