import { basename, dirname, join } from "node:path";
import * as v from "valibot";
import { realpath } from "../runtime/async-files.ts";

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
 * Says why a runtime with this config would not apply CDI specs from `directory`. Containerd would start the container
 * without its device and report no error. Other runtimes tell no config, and pass.
 */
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
