import { renameSync } from "node:fs";
import * as v from "valibot";
import { cannot } from "../../runtime/errors.ts";
import { readText, writeAtomically } from "../../runtime/files.ts";

const VERSION = 1;
/** Of each kind; a test bench that sees new hardware all day must not fill the disk. */
const MAX_RECORDS = 4096;

const Stored = v.object({
  version: v.literal(VERSION),
  serials: v.array(v.object({ serial: v.string(), port: v.optional(v.string()), shared: v.boolean() })),
  containerPaths: v.array(v.object({ id: v.string(), path: v.string() })),
});

interface SerialRecord {
  /** Where the device that goes by this serial was last seen. */
  readonly port?: string;
  /** Two devices have had it at once, so that it no longer follows a device to another port. */
  readonly shared: boolean;
}

/** What one resource remembers of its hardware across reboots, so that neither IDs nor container paths move. */
export class Memory {
  private readonly serials = new Map<string, SerialRecord>();
  private readonly containerPaths = new Map<string, string>();
  private changed = false;
  private warning?: string;

  constructor(
    private readonly path: string,
    private writable: boolean,
  ) {
    this.load();
  }

  /** Which of the ports where a serial is now seen goes by that serial. Any others go by their port. */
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

  /** Gives warnings. A disk that is full or read-only costs no device. */
  save(): string[] {
    if (this.changed && this.writable) {
      const stored: v.InferInput<typeof Stored> = {
        version: VERSION,
        serials: [...this.serials].map(([serial, record]) => ({ serial, ...record })),
        containerPaths: [...this.containerPaths].map(([id, path]) => ({ id, path })),
      };
      try {
        writeAtomically(this.path, `${JSON.stringify(stored, undefined, 2)}\n`);
        this.changed = false;
      } catch (error) {
        return [cannot(`write ${this.path}`, error).message];
      }
    }
    return this.warning ? [this.warning] : [];
  }

  private remember<T>(records: Map<string, T>, key: string, value: T): void {
    records.set(key, value);
    for (const oldest of records.keys().take(Math.max(0, records.size - MAX_RECORDS))) records.delete(oldest);
    this.changed = true;
  }

  private load(): void {
    const text = readText(this.path);
    if (text === undefined) return;
    const json = parseJson(text);
    const stored = v.safeParse(Stored, json);
    if (stored.success) {
      for (const { serial, ...record } of stored.output.serials) this.serials.set(serial, record);
      for (const { id, path } of stored.output.containerPaths) this.containerPaths.set(id, path);
    } else if (v.is(v.object({ version: v.pipe(v.number(), v.gtValue(VERSION)) }), json)) {
      this.writable = false;
      this.warning = `${this.path} is from a newer devplugd; it is left as it is, and not used`;
    } else if (this.writable) {
      renameSync(this.path, `${this.path}.damaged`);
      this.warning = `${this.path} was damaged and is kept as ${this.path}.damaged; devices that share a serial may have new IDs`;
    }
  }
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
