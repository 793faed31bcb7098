import * as v from "valibot";
import { loadSettings } from "../../config/load.ts";
import { ContainerRuntime } from "../../kubelet/container-runtime.ts";
import { KubeletDirectories } from "../../kubelet/directories.ts";
import { type RepairReply, RepairRequest } from "../protocol.ts";
import { checkHolding } from "./holding.ts";
import { HELPER_DIRECTORY, lockOthersOut } from "./lock.ts";
import { Records } from "./records.ts";
import { repair } from "./repair.ts";

/** Checks a RepairRequest, asks the runtime for its container, and repairs that. */
export async function answer(input: unknown, configPath: string | undefined): Promise<RepairReply> {
  const parsed = v.safeParse(RepairRequest, input);
  if (!parsed.success) throw new Error(`the request is not valid at ${v.getDotPath(parsed.issues[0]) ?? "its start"}`);
  const request = parsed.output;
  const { kubelet } = await loadSettings(configPath);
  const container = await new ContainerRuntime(kubelet.runtimeSocket).inspect(request.containerId);
  if (!container) return { isFenced: true };
  using _lock = lockOthersOut();
  const records = new Records(HELPER_DIRECTORY);
  records.prune();
  const record = records.read(container.id, container.pid);
  return await repair(request, {
    container,
    record,
    saveRecord: () => records.write(container.id, record),
    checkHolding: () => checkHolding(request, container, new KubeletDirectories(kubelet)),
  });
}
