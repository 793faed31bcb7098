import { loadSettings } from "../config/load.ts";
import type { GpuUse } from "../model/gpu-use.ts";
import { cannot } from "../runtime/errors.ts";
import { removeFile, writeAtomically } from "../runtime/files.ts";
import { releaseMarkIn } from "../sources/nvidia/release-mark.ts";
import { askAgents } from "../status/control.ts";
import { type ExitStatus, print, printWarnings } from "./output.ts";

const LIMIT_SECONDS = 90;
const POLL_MS = 50;

/** Returns once every running agent has let go of the GPUs, or has asked the driver again. */
export async function gpus(action: "release" | "resume", options: { readonly config?: string }): Promise<ExitStatus> {
  const { directories } = await loadSettings(options.config);
  const mark = releaseMarkIn(directories);
  try {
    if (action === "release") writeAtomically(mark, "");
    else removeFile(mark);
  } catch (error) {
    throw new Error(
      `${cannot(`change ${mark}`, error).message}${process.getuid?.() === 0 ? "" : "; run this with sudo"}`,
    );
  }

  const deadline = performance.now() + LIMIT_SECONDS * 1000;
  let uses: GpuUse[];
  for (;;) {
    uses = (await askAgents(directories.runtime, "gpus")).flat();
    if (uses.every(({ state }) => state !== "changing")) break;
    if (performance.now() > deadline) throw new Error(`NVIDIA's driver has not answered for ${LIMIT_SECONDS} s`);
    await Bun.sleep(POLL_MS);
  }
  printWarnings([...new Set(uses.flatMap(({ warnings }) => warnings))]);
  if (uses.some(({ state }) => state === "failing"))
    throw new Error("the release has ended, but NVIDIA's driver fails; the agent keeps asking it");
  if (action === "release")
    print("devplugd has let go of the GPUs, and no new pod gets one. When you are done, run: devplugd gpus resume");
  else
    print(
      uses.length > 0
        ? "devplugd is using the GPUs again."
        : "The release has ended. No running agent has an NVIDIA resource.",
    );
  return 0;
}
