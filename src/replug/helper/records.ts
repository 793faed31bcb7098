import { join } from "node:path";
import * as v from "valibot";
import { listDirectory, readText, removeFile, writeAtomically } from "../../runtime/files.ts";
import { readProc } from "../../runtime/proc.ts";

const RecordedNode = v.object({ path: v.string(), number: v.string(), access: v.string() });

const ContainerRecord = v.object({
  version: v.literal(1),
  pid: v.number(),
  /** Every device number whose access the helper decides. */
  numbers: v.array(v.string()),
  resources: v.record(v.string(), v.object({ paths: v.array(v.string()), nodes: v.array(RecordedNode) })),
});

export type RecordedNode = v.InferOutput<typeof RecordedNode>;
export type ContainerRecord = v.InferOutput<typeof ContainerRecord>;

/** What the helper has done to each running container, in a file named by the container's ID. */
export class Records {
  constructor(readonly directory: string) {}

  /** Throws if the file is damaged: starting afresh could leave the container a number that it was given. */
  read(containerId: string, pid: number): ContainerRecord {
    const text = readText(join(this.directory, containerId));
    return text ? v.parse(ContainerRecord, JSON.parse(text)) : { version: 1, pid, numbers: [], resources: {} };
  }

  write(containerId: string, record: ContainerRecord): void {
    writeAtomically(join(this.directory, containerId), JSON.stringify(record), 0o600);
  }

  /** Removes the records of containers that have ended. */
  prune(): void {
    for (const id of listDirectory(this.directory).filter((name) => !name.startsWith("."))) {
      const pid = /"pid":(\d+)/.exec(readText(join(this.directory, id)) ?? "")?.[1];
      if (!readProc(`/proc/${pid}/cgroup`).includes(id)) removeFile(join(this.directory, id));
    }
  }
}
