import type { Directories } from "../config/config.ts";
import type { KubeletDirectories } from "../kubelet/directories.ts";
import { noticeNothing } from "../runtime/file-watcher.ts";
import { AllocationFiles } from "./allocation-files.ts";

/** Whether any pod holds a device, through either API. A record that cannot be read counts as yes. */
export async function mayPodsHoldDevices(kubelet: KubeletDirectories, directories: Directories): Promise<boolean> {
  const { allocations, checkpointError, claimErrors } = await new AllocationFiles(kubelet, directories).read(
    noticeNothing,
  );
  return allocations.length > 0 || checkpointError !== undefined || claimErrors.size > 0;
}
