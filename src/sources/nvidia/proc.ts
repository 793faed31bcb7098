import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { guarded, listDirectory, readText } from "../../runtime/async-files.ts";
import { cannot, isMissing } from "../../runtime/errors.ts";
import { type Gpu, type GpuSnapshot, type LostGpu, type MigDevice, toPciAddress } from "./gpu.ts";

/** Finds GPUs in /proc/driver/nvidia. A GPU's own file takes its lock, and the monitor's deadline bounds that read. */
export async function readProcGpus(procDir: string): Promise<GpuSnapshot> {
  const root = join(procDir, "driver/nvidia");
  const addresses = await guarded(join(root, "gpus"), () => readdir(join(root, "gpus"))).catch((error: unknown) => {
    throw isMissing(error)
      ? new Error(`the driver is not loaded: there is no ${root}/gpus`)
      : cannot(`read ${root}`, error);
  });
  const gpus: Gpu[] = [];
  const lost: LostGpu[] = [];
  // NVML numbers GPUs in the order of their PCI addresses, passing over the excluded ones.
  for (const address of addresses.sort()) {
    const index = gpus.length + lost.length;
    const path = join(root, "gpus", address, "information");
    const text = await readFile(path, "latin1").catch(() => "");
    const field = (name: string): string => new RegExp(`^${name}:(.*)$`, "m").exec(text)?.[1]?.trim() ?? "";
    if (field("GPU Excluded") === "Yes") continue;
    const [uuid, minor] = [field("GPU UUID"), Number.parseInt(field("Device Minor"), 10)];
    const leaveOut = (cause: string): void => void lost.push({ index, cause, mayWork: true });
    if (Number.isNaN(minor)) leaveOut(`${path} gives no device minor`);
    // Before driver 590 the UUID is then all question marks, and from 590 its line is left out.
    else if (!uuid || uuid.includes("?")) leaveOut("it is not initialised; run nvidia-persistenced");
    else {
      const partitioned = (await listDirectory(join(root, `capabilities/gpu${minor}/mig`))).some((name) =>
        /^gi\d/.test(name),
      );
      const migDevices = partitioned ? [] : undefined;
      gpus.push({ uuid, index, minor, model: field("Model"), pciAddress: toPciAddress(address), migDevices });
    }
  }
  const version = await readFile(join(root, "version"), "latin1").catch(() => "");
  return { driverVersion: /\s(\d+\.\d+(\.\d+)?)\s/.exec(version)?.[1] ?? "", gpus, lost, links: {}, warnings: [] };
}

/** Changes when a GPU or a MIG device comes or goes. Reading it opens no GPU. */
export async function readLayout(procDir: string): Promise<string> {
  const path = join(procDir, "driver/nvidia/capabilities");
  return (await guarded(path, () => readdir(path, { recursive: true })).catch(() => [])).sort().join();
}

/** Returns a lookup of a MIG device's two capability nodes. It gives undefined if the driver lists none. */
export async function readMigNodes(procDir: string): Promise<(gpu: Gpu, mig: MigDevice) => string[] | undefined> {
  const table = (await readText(join(procDir, "driver/nvidia-caps/mig-minors"))) ?? "";
  return ({ minor }, { gpuInstance, computeInstance }) => {
    const instance = `gpu${minor}/gi${gpuInstance}`;
    const minors = [instance, `${instance}/ci${computeInstance}`].map(
      (name) => new RegExp(`^${name}/access (\\d+)$`, "m").exec(table)?.[1],
    );
    return minors.every(Boolean) ? minors.map((number) => `/dev/nvidia-caps/nvidia-cap${number}`) : undefined;
  };
}
