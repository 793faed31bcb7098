import type { Api } from "../model/backend.ts";
import type { Device } from "../model/device.ts";
import { deviceIdOf } from "../model/names.ts";

/** One replica of a device, held by one container, or by a DRA claim whose containers are not known. */
export interface Allocation {
  readonly resource: string;
  readonly api: Api;
  /** The ID that kubelet knows. */
  readonly replicaId: string;
  readonly deviceId: string;
  /** The device's hardware keys when it was last seen. Empty if it never was, as for another plugin's device. */
  readonly hardware: readonly string[];
  /** See `identityOf`. */
  readonly identity?: string;
  readonly podUid?: string;
  readonly namespace?: string;
  readonly pod?: string;
  readonly container?: string;
  readonly claimUid?: string;
  readonly claim?: string;
  /** Whether kubelet's pod list showed it at the last read. That list leaves out init containers. */
  readonly inPodList: boolean;
  /** Set if only the checkpoint has it, and the pod list suggests that its pod has finished. It still counts as held. */
  readonly mayHaveEnded?: boolean;
  /** The Allocate reply in kubelet's checkpoint, in base64. */
  readonly reply?: string;
}

/** An allocation of which nothing else is known yet. */
export function allocationOf(resource: string, api: Api, replicaId: string): Allocation {
  return { resource, api, replicaId, deviceId: deviceIdOf(replicaId), hardware: [], inPodList: false };
}

/** Tells apart USB devices or disks that are plugged into one port at different times, and so have equal keys. */
export function identityOf({
  attributes: { vendor = "", product = "", serial = "", port },
}: Device): string | undefined {
  return port || serial ? `${vendor}:${product}:${serial}` : undefined;
}

/** The holder, for messages: "pod default/web" or "the claim default/gpu". */
export function describeHolder({ namespace, pod, podUid, claim }: Allocation): string {
  if (claim) return `the claim ${namespace}/${claim}`;
  return pod ? `pod ${namespace}/${pod}` : `the pod with UID ${podUid}`;
}
