import type { DiscoveredDevice } from "../../model/discovered.ts";
import { stat } from "../../runtime/async-files.ts";
import { messageOf } from "../../runtime/errors.ts";
import { inBatches } from "../../runtime/in-batches.ts";
import { hardwareOfDiscovered } from "../../sources/hardware-keys.ts";

/** What the host says about the paths that a handler lists for one device. */
export interface Inspection {
  readonly hardware: readonly string[];
  /** The device numbers of those paths that are character devices. */
  readonly numbers: readonly number[];
  /** Set if a path hangs or cannot be read. */
  readonly error?: string;
}

/** By device ID. */
export type Inspections = ReadonlyMap<string, Inspection>;

export async function inspect(sysDirectory: string, devices: readonly DiscoveredDevice[]): Promise<Inspections> {
  return new Map(await inBatches(devices, async (one) => [one.id, await inspectOne(sysDirectory, one)] as const));
}

async function inspectOne(sysDirectory: string, device: DiscoveredDevice): Promise<Inspection> {
  try {
    const stats = await Promise.all([...device.nodes, ...device.mounts].map(({ hostPath }) => stat(hostPath)));
    const numbers = stats.flatMap((one) => (one?.isCharacterDevice() ? one.rdev : []));
    return { hardware: await hardwareOfDiscovered(sysDirectory, device), numbers };
  } catch (error) {
    return { hardware: [], numbers: [], error: messageOf(error) };
  }
}
