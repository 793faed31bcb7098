import * as v from "valibot";
import { messageOf } from "../../runtime/errors.ts";
import { StoredFile } from "../../runtime/stored-file.ts";

/** The limit for each table, so that a test bench that sees new hardware all day cannot fill the disk. */
const MAX_RECORDS = 4096;

const Stored = v.object({
  serials: v.array(v.object({ serial: v.string(), port: v.optional(v.string()), shared: v.boolean() })),
  containerPaths: v.array(v.object({ id: v.string(), path: v.string() })),
});

interface SerialRecord {
  /** The port at which the device identified by this serial was last seen. */
  readonly port?: string;
  /** Two devices have had this serial at once, so its ID now stays with `port`. */
  readonly shared: boolean;
}

/** Stores one resource's serials and container paths, so that its device IDs and paths stay the same across reboots. */
export class IdentityStore {
  private readonly serials = new Map<string, SerialRecord>();
  private readonly containerPaths = new Map<string, string>();
  private readonly file: StoredFile<typeof Stored>;
  private readonly warning?: string;
  private changed = false;

  /** Throws if the file is unreadable, since IDs assigned without it could change later. */
  constructor(
    path: string,
    private readonly writable: boolean,
  ) {
    this.file = new StoredFile(path, Stored, { isPublic: true });
    const { content, readError, damagedPath } = this.file;
    for (const { serial, ...record } of content?.serials ?? []) this.serials.set(serial, record);
    for (const { id, path } of content?.containerPaths ?? []) this.containerPaths.set(id, path);
    if (readError?.kind === "unreadable") throw new Error(readError.message);
    if (readError?.kind === "newer") this.warning = readError.message;
    if (readError?.kind === "damaged" && writable) {
      // The next save sets it aside. Doing so here would fail every scan while the disk is read-only.
      this.changed = true;
      this.warning = `${path} was damaged and is kept as ${damagedPath}; devices that share a serial may have new IDs`;
    }
  }

  /** Returns the port whose device is identified by this serial. Others with the same serial are identified by port. */
  ownerOf(serial: string, ports: readonly string[]): string | undefined {
    const known = this.serials.get(serial);
    if (known?.shared) return known.port;
    const shared = ports.length > 1;
    const port = shared ? ports.find((candidate) => candidate === known?.port) : ports[0];
    if (shared || port !== known?.port) this.remember(this.serials, serial, { port, shared });
    return port;
  }

  /** The path that a device had when it was first seen. */
  containerPathOf(id: string, current: string): string {
    if (!this.containerPaths.has(id)) this.remember(this.containerPaths, id, current);
    return this.containerPaths.get(id) ?? current;
  }

  /** Writes any changes, and returns warnings. It does not throw, so devices are still offered if the disk is full. */
  save(): string[] {
    if (this.changed && this.writable) {
      try {
        this.file.save({
          serials: [...this.serials].map(([serial, record]) => ({ serial, ...record })),
          containerPaths: [...this.containerPaths].map(([id, path]) => ({ id, path })),
        });
        this.changed = false;
      } catch (error) {
        return [messageOf(error)];
      }
    }
    return this.warning ? [this.warning] : [];
  }

  private remember<T>(records: Map<string, T>, key: string, value: T): void {
    records.set(key, value);
    for (const oldest of records.keys().take(Math.max(0, records.size - MAX_RECORDS))) records.delete(oldest);
    this.changed = true;
  }
}
