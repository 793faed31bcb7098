import { join } from "node:path";
import * as v from "valibot";
import { type Directories, stateDirectoryOf } from "../../config/config.ts";
import { listDirectory } from "../../runtime/async-files.ts";
import { StoredFile } from "../../runtime/stored-file.ts";

export const HARDWARE_FILE = "hardware.json";
export const RememberedPaths = v.array(v.object({ id: v.string(), path: v.string() }));

/** The container paths that the node's devices keep, across all resources. Kubelet gives a container one node for each. */
export class ContainerPaths {
  private readonly owners = new Map<string, string>();
  private loading?: Promise<void>;

  constructor(private readonly directories: Pick<Directories, "state">) {}

  /** Reads every resource's file once, also another agent's. Of two devices with one path, the first keeps it. */
  load(): Promise<void> {
    this.loading ??= this.readAll();
    return this.loading;
  }

  /** Returns `wanted`, or if another device has that, the first free path of the same form. */
  claim(id: string, wanted: string): string {
    const stem = /^(.*\/(?:tty\D*|video))\d+$/.exec(wanted)?.[1];
    let path = wanted;
    for (let n = 0; (this.owners.get(path) ?? id) !== id; n++) path = stem ? `${stem}${n}` : `${wanted}-${n + 2}`;
    this.owners.set(path, id);
    return path;
  }

  private async readAll(): Promise<void> {
    const below = async (directory: string): Promise<string[]> =>
      (await listDirectory(directory).catch(() => [])).sort().map((name) => join(directory, name));
    const directories = (await Promise.all((await below(stateDirectoryOf(this.directories, ""))).map(below))).flat();
    const schema = v.object({ containerPaths: RememberedPaths });
    const files = await Promise.all(directories.map((one) => new StoredFile(join(one, HARDWARE_FILE), schema).read()));
    for (const { id, path } of files.flatMap(({ content }) => content?.containerPaths ?? [])) {
      if (!this.owners.has(path)) this.owners.set(path, id);
    }
  }
}
