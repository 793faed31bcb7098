import { closeSync, constants, mkdirSync, openSync, readFileSync } from "node:fs";
import { isMissing } from "../../runtime/errors.ts";

/** An open directory. What is done through it cannot be led elsewhere by a link, a rename or a reused process ID. */
export class Directory implements Disposable {
  private constructor(readonly descriptor: number) {}

  /** Follows links, so the path must be one that only root controls. */
  static open(path: string): Directory {
    return new Directory(openSync(path, constants.O_RDONLY | constants.O_DIRECTORY));
  }

  /** A path to an entry, for calls that do not follow a link in the last place. */
  at(name: string): string {
    return `/proc/self/fd/${this.descriptor}/${name}`;
  }

  /** Throws if the entry is a link. With `create`, a missing directory is made. */
  enter(name: string, create = false): Directory {
    try {
      return new Directory(openSync(this.at(name), constants.O_RDONLY | constants.O_DIRECTORY | constants.O_NOFOLLOW));
    } catch (error) {
      if (!create || !isMissing(error)) throw error;
      mkdirSync(this.at(name), 0o755);
      return this.enter(name);
    }
  }

  /** As in the first column of mountinfo. */
  get mountId(): string | undefined {
    return /^mnt_id:\s+(\d+)$/m.exec(readFileSync(`/proc/self/fdinfo/${this.descriptor}`, "utf8"))?.[1];
  }

  [Symbol.dispose](): void {
    closeSync(this.descriptor);
  }
}
