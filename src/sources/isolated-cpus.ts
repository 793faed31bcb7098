import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Directories } from "../config/config.ts";
import type { Device } from "../model/device.ts";
import { guarded, listDirectory, stat } from "../runtime/async-files.ts";
import { cannot } from "../runtime/errors.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { inBatches } from "../runtime/in-batches.ts";
import type { Source } from "./source.ts";

/** The kernel's largest NR_CPUS. */
const MAX_CPUS = 8192;

/** The `isolatedCpus` source: one device for each CPU that the kernel has isolated. */
export function isolatedCpus({ sys, dev }: Pick<Directories, "sys" | "dev">): Source {
  const cpus = join(sys, "devices/system/cpu");
  const file = join(cpus, "isolated");
  return {
    async scan(notice) {
      await notice.content(file);
      try {
        const isolated = parseCpuList(await guarded(file, () => readFile(file, "utf8")));
        const devices = await inBatches(isolated, (cpu) => describeCpu(cpus, cpu));
        return { devices, warnings: await missingNodes(devices, dev, notice) };
      } catch (error) {
        throw cannot(`read ${file}`, error);
      }
    },
    explain: (found) => (found.length > 0 ? [] : ["the kernel isolates no CPU; boot it with isolcpus="]),
  };
}

/** The CPUs stay healthy, or a module that loads late at a boot would have kubelet reject their pods. */
async function missingNodes([first]: readonly Device[], dev: string, notice: Notice): Promise<string[]> {
  if (!first) return [];
  const path = join(dev, "cpu", first.id, "cpuid");
  await notice.path(path);
  return (await stat(path)) ? [] : [`no container can start, since ${path} is missing; the cpuid module makes it`];
}

/** Parses the kernel's CPU list format, such as `2-5,34`. */
export function parseCpuList(text: string): number[] {
  const cpus = new Set<number>();
  // A kernel with off-stack CPU masks prints "(null)" for a mask that was never set.
  const list = text.trim().replace("(null)", "");
  for (const range of list ? list.split(",") : []) {
    const [, first, last = first] = /^(\d+)(?:-(\d+))?$/.exec(range.trim()) ?? [];
    if (!(Number(first) <= Number(last) && Number(last) < MAX_CPUS)) {
      throw new Error(`${JSON.stringify(range.slice(0, 40))} is not a CPU number or range below ${MAX_CPUS}`);
    }
    for (let cpu = Number(first); cpu <= Number(last); cpu++) cpus.add(cpu);
  }
  return [...cpus].sort((one, other) => one - other);
}

async function describeCpu(cpus: string, cpu: number): Promise<Device> {
  const node = (await listDirectory(join(cpus, `cpu${cpu}`))).find((name) => /^node\d+$/.test(name));
  const cpuid = `/dev/cpu/${cpu}/cpuid`;
  return {
    id: String(cpu),
    numaNodes: node ? [Number(node.slice("node".length))] : [],
    attributes: { cpu: String(cpu) },
    nodes: [{ hostPath: cpuid, containerPath: cpuid, permissions: "r" }],
    hardware: [`/devices/system/cpu/cpu${cpu}`],
  };
}
