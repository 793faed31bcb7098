import { mkdirSync } from "node:fs";
import * as v from "valibot";
import { loadSettings } from "../config/load.ts";
import { ContainerRuntime } from "../kubelet/container-runtime.ts";
import { KubeletDirectories } from "../kubelet/directories.ts";
import { Directory } from "../replug/helper/directory.ts";
import { checkHolding } from "../replug/helper/holding.ts";
import { Records } from "../replug/helper/records.ts";
import { repair } from "../replug/helper/repair.ts";
import { type RepairReply, RepairRequest } from "../replug/protocol.ts";
import { messageOf } from "../runtime/errors.ts";
import { syscall } from "../runtime/syscalls.ts";
import type { ExitStatus } from "./output.ts";

const RECORDS = "/run/devplugd-repair";
const LOCK_EXCLUSIVE = 2;

/** The command of devplugd-repair@.service. Its standard input and output are one connection from an agent. */
export async function repairHelper(options: { config?: string }): Promise<ExitStatus> {
  const { kubelet } = await loadSettings(options.config);
  const runtime = new ContainerRuntime(kubelet.runtimeSocket);
  const records = new Records(RECORDS);
  mkdirSync(RECORDS, { recursive: true, mode: 0o700 });
  process.umask(0);

  async function answer(line: string): Promise<RepairReply> {
    const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), RepairRequest), line);
    if (!parsed.success)
      throw new Error(`the request is not valid at ${v.getDotPath(parsed.issues[0]) ?? "its start"}`);
    const request = parsed.output;
    const container = await runtime.inspect(request.containerId);
    if (!container) return { isFenced: true };
    using _lock = lock(RECORDS);
    const record = records.read(container.id, container.pid);
    return await repair(request, {
      container,
      record,
      saveRecord: () => records.write(container.id, record),
      checkHolding: () => checkHolding(request, container, new KubeletDirectories(kubelet)),
    });
  }

  for await (const line of console) {
    if (!line) continue;
    const reply = await answer(line).catch((error: unknown) => ({ isFenced: false, error: messageOf(error) }));
    console.log(JSON.stringify(reply));
  }
  records.prune();
  return 0;
}

/** Keeps the helpers of two agents apart. Without the C library there is no lock, but what is safe is still done. */
function lock(path: string): Disposable {
  const directory = Directory.open(path);
  try {
    syscall("flock", directory.descriptor, LOCK_EXCLUSIVE);
  } catch {}
  return directory;
}
