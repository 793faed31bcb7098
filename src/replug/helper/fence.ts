import { CONTAINER_ID, DEVICE_NUMBER } from "../patterns.ts";
import type { FenceRequest, RepairReply } from "../protocol.ts";
import { DeviceCgroup } from "./device-cgroup.ts";
import { isStandard } from "./device-number.ts";
import { Directory } from "./directory.ts";
import { lockOthersOut } from "./lock.ts";

/** It loads no library, not even to check the request, since the next device may be on its way. */
export function fence({ containerId, pid, fence: numbers }: FenceRequest): RepairReply {
  const isNumber = (text: string): boolean => DEVICE_NUMBER.test(text);
  if (!CONTAINER_ID.test(containerId) || !Number.isInteger(pid) || !numbers.every(isNumber)) {
    throw new Error("the request is not valid");
  }
  using _lock = lockOthersOut();
  using process = Directory.open(`/proc/${pid}`);
  new DeviceCgroup(process, containerId).deny(numbers.filter((number) => !isStandard(number)));
  return { isFenced: true };
}
