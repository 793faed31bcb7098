import { fromBinary } from "@bufbuild/protobuf";
import * as v from "valibot";
import { type ContainerAllocateResponse, ContainerAllocateResponseSchema } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { readText } from "../runtime/files.ts";

const Checkpoint = v.object({
  Data: v.object({
    PodDeviceEntries: v.nullish(
      v.array(
        v.object({
          PodUID: v.string(),
          ContainerName: v.string(),
          ResourceName: v.string(),
          DeviceIDs: v.record(v.string(), v.array(v.string())),
          AllocResp: v.nullish(v.string(), ""),
        }),
      ),
      [],
    ),
    RegisteredDevices: v.nullish(v.record(v.string(), v.unknown()), {}),
  }),
});

export interface CheckpointEntry {
  readonly podUid: string;
  readonly container: string;
  readonly resource: string;
  readonly ids: readonly string[];
  /** The Allocate reply that kubelet replays, in base64. */
  readonly reply: string;
}

/** What kubelet had granted when it last wrote its checkpoint, which may include pods deleted since. */
export function readCheckpoint(path: string): CheckpointEntry[] {
  return read(path).PodDeviceEntries.map((entry) => ({
    podUid: entry.PodUID,
    container: entry.ContainerName,
    resource: entry.ResourceName,
    ids: Object.values(entry.DeviceIDs).flat(),
    reply: entry.AllocResp,
  }));
}

export function replyOf({ reply }: CheckpointEntry): ContainerAllocateResponse {
  return fromBinary(ContainerAllocateResponseSchema, Buffer.from(reply, "base64"));
}

/** Every resource that kubelet knows of, also one whose plugin has gone. */
export function resourcesInCheckpoint(path: string): string[] {
  const { RegisteredDevices, PodDeviceEntries } = read(path);
  return [...Object.keys(RegisteredDevices), ...PodDeviceEntries.map(({ ResourceName }) => ResourceName)];
}

/** The format is kubelet's private one, so a file that cannot be read counts as empty, as it does for kubelet. */
function read(path: string): v.InferOutput<typeof Checkpoint>["Data"] {
  try {
    return v.parse(Checkpoint, JSON.parse(readText(path) ?? "")).Data;
  } catch {
    return { PodDeviceEntries: [], RegisteredDevices: {} };
  }
}
