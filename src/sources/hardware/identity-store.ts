import * as v from "valibot";
import { messageOf } from "../../runtime/errors.ts";
import { sharedCall } from "../../runtime/shared-call.ts";
import { isUnread, StoredFile } from "../../runtime/stored-file.ts";
import { type ContainerPaths, RememberedPaths } from "./container-paths.ts";

/** The limit for each table, so that a test bench that sees new hardware all day cannot fill the disk. */
const MAX_RECORDS = 4096;

const Stored = v.object({
  serials: v.array(v.object({ serial: v.string(), port: v.optional(v.string()), shared: v.boolean() })),
  containerPaths: RememberedPaths,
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
  private isLoaded = false;
  private warning?: string;
  private writeError?: string;
  private changed = false;

  /** `onWarning` is called when a write changes what `save` returns. */
  constructor(
    path: string,
    private readonly writable: boolean,
    private readonly onWarning: () => void,
    private readonly nodePaths?: ContainerPaths,
  ) {
    this.file = new StoredFile(path, Stored, { isPublic: true });
  }

  /** Reads the file once. Until that succeeds it returns the error, and the store must not be used. */
  async load(): Promise<string | undefined> {
    if (this.isLoaded) return undefined;
    const { path, damagedPath } = this.file;
    const [{ content, readError }] = await Promise.all([this.file.read(), this.nodePaths?.load()]);
    if (isUnread(readError)) return readError.message;
    this.isLoaded = true;
    for (const { serial, ...record } of content?.serials ?? []) this.serials.set(serial, record);
    for (const { id, path } of content?.containerPaths ?? []) this.containerPaths.set(id, path);
    if (readError?.kind === "newer") this.warning = readError.message;
    if (readError?.kind === "damaged" && this.writable) {
      // The next save sets it aside. Doing so here would fail every scan while the disk is read-only.
      this.changed = true;
      this.warning = `${path} was damaged and is kept as ${damagedPath}; devices that share a serial may have new IDs`;
    }
    return undefined;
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

  /** The path that a device had when it was first seen, unless another device has that. */
  containerPathOf(id: string, current: string): string {
    const known = this.containerPaths.get(id);
    const path = this.nodePaths?.claim(id, known ?? current) ?? known ?? current;
    if (path !== known) this.remember(this.containerPaths, id, path);
    return path;
  }

  /** Starts to write any changes, and returns warnings. A full or hung disk neither fails nor delays the scan. */
  save(): string[] {
    if (this.changed && this.writable) void this.write();
    const warning = this.writeError ?? this.warning;
    return warning ? [warning] : [];
  }

  private readonly write = sharedCall(async () => {
    const previous = this.writeError;
    this.changed = false;
    try {
      await this.file.save({
        serials: [...this.serials].map(([serial, record]) => ({ serial, ...record })),
        containerPaths: [...this.containerPaths].map(([id, path]) => ({ id, path })),
      });
      this.writeError = undefined;
    } catch (error) {
      [this.changed, this.writeError] = [true, messageOf(error)];
    }
    if (this.writeError !== previous) this.onWarning();
  });

  private remember<T>(records: Map<string, T>, key: string, value: T): void {
    records.set(key, value);
    for (const oldest of records.keys().take(Math.max(0, records.size - MAX_RECORDS))) records.delete(oldest);
    this.changed = true;
  }
}
