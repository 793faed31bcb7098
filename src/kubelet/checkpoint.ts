import { fromBinary } from "@bufbuild/protobuf";
import * as v from "valibot";
import { type ContainerAllocateResponse, ContainerAllocateResponseSchema } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { readText } from "../runtime/async-files.ts";
import { cannot } from "../runtime/errors.ts";

const Format = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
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
  }),
);

export interface CheckpointEntry {
  readonly podUid: string;
  readonly container: string;
  readonly resource: string;
  readonly ids: readonly string[];
  /** The Allocate reply that kubelet replays, in base64. */
  readonly reply: string;
}

export interface Checkpoint {
  /** It may include pods that were deleted after kubelet last wrote the file. */
  readonly entries: readonly CheckpointEntry[];
  /** Every resource that kubelet knows of, also one whose plugin has gone. */
  readonly resources: readonly string[];
  /** Set if the file exists but cannot be read. The lists are then empty, which says nothing about the pods. */
  readonly error?: string;
}

/** A missing file is an empty checkpoint. */
export async function readCheckpoint(path: string): Promise<Checkpoint> {
  try {
    const parsed = v.safeParse(Format, (await readText(path)) ?? '{ "Data": {} }');
    if (!parsed.success) throw new Error("it is damaged, or in an unknown format");
    const { PodDeviceEntries, RegisteredDevices } = parsed.output.Data;
    const entries = PodDeviceEntries.map((entry) => ({
      podUid: entry.PodUID,
      container: entry.ContainerName,
      resource: entry.ResourceName,
      ids: Object.values(entry.DeviceIDs).flat(),
      reply: entry.AllocResp,
    }));
    return { entries, resources: [...Object.keys(RegisteredDevices), ...entries.map(({ resource }) => resource)] };
  } catch (error) {
    return { entries: [], resources: [], error: cannot(`read kubelet's checkpoint ${path}`, error).message };
  }
}

export function replyOf({ reply = "" }: { readonly reply?: string }): ContainerAllocateResponse {
  return fromBinary(ContainerAllocateResponseSchema, Buffer.from(reply, "base64"));
}
