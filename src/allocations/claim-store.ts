import { join } from "node:path";
import * as v from "valibot";
import { lstat } from "../runtime/async-files.ts";
import { messageOf } from "../runtime/errors.ts";
import { isUnread, StoredFile } from "../runtime/stored-file.ts";

/** Restricted, because the UID becomes part of a CDI file's name. */
export const ClaimUid = v.pipe(v.string(), v.regex(/^[\da-zA-Z]([\w-]{0,62}[\da-zA-Z])?$/));

const PreparedClaim = v.object({
  uid: ClaimUid,
  namespace: v.string(),
  name: v.string(),
  /** `id` is a replica ID. `admin` marks admin access, which does not exclude other claims. */
  devices: v.array(v.object({ request: v.string(), id: v.string(), admin: v.optional(v.boolean()) })),
});

const Stored = v.object({ claims: v.array(PreparedClaim) });

export type PreparedClaim = v.InferOutput<typeof PreparedClaim>;

export const CLAIMS_FILE = "claims.json";

/** Only reads, so it also suits another agent's file. `error` is set if there may be more claims than these. */
export async function readClaims(directory: string): Promise<{ claims: readonly PreparedClaim[]; error?: string }> {
  const file = fileIn(directory);
  const { content, readError } = await file.read();
  return { claims: content?.claims ?? [], error: readError?.message ?? (await damageNotice(file)) };
}

/**
 * The claims that one resource has prepared, for the driver that holds its lock. A change reaches the disk first. Call
 * `load` before each use, and make one call at a time.
 */
export class ClaimStore {
  /** True while the file has never been read, so that any claim may be prepared. */
  isUnknown = true;
  /** Set while a damaged file is kept beside the current one. */
  damage?: string;
  private readonly file: StoredFile<typeof Stored>;
  private claims: readonly PreparedClaim[] = [];
  /** Whether the file is known to have exactly `claims`. */
  private isCurrent = false;
  /** Why the file may not be replaced. */
  private writeRefusal?: string;

  constructor(directory: string) {
    this.file = fileIn(directory);
  }

  get damagedPath(): string {
    return this.file.damagedPath;
  }

  /** Set while there may be prepared claims that are not known here. */
  get problem(): string | undefined {
    return this.writeRefusal ?? this.damage;
  }

  /** Reads the file, unless it is known and nothing is wrong with it. Never rejects. */
  async load(): Promise<void> {
    if (this.isCurrent && !this.damage) return;
    if (!this.isCurrent) await this.read();
    if (this.isCurrent) this.damage = await damageNotice(this.file);
  }

  all(): readonly PreparedClaim[] {
    return this.claims;
  }

  get(uid: string): PreparedClaim | undefined {
    return this.claims.find((claim) => claim.uid === uid);
  }

  heldIds(): Set<string> {
    return new Set(this.claims.flatMap(({ devices }) => devices.map(({ id }) => id)));
  }

  put(claim: PreparedClaim): Promise<void> {
    return this.save([...this.claims.filter(({ uid }) => uid !== claim.uid), claim]);
  }

  /** Fails while an unread file may have the claim, so that kubelet asks again. */
  async remove(uid: string): Promise<void> {
    const mayHaveIt = !this.isCurrent && !this.file.formatError;
    if (mayHaveIt || this.get(uid)) await this.save(this.claims.filter((claim) => claim.uid !== uid));
  }

  private async read(): Promise<void> {
    const { content, readError } = await this.file.read();
    if (!isUnread(readError)) [this.claims, this.isUnknown] = [content?.claims ?? [], false];
    try {
      if (readError?.kind === "damaged") await this.file.setAside();
      else if (readError) throw new Error(`${readError.message}; no claim is prepared`);
      [this.isCurrent, this.writeRefusal] = [true, undefined];
    } catch (error) {
      this.writeRefusal = messageOf(error);
    }
  }

  private async save(claims: PreparedClaim[]): Promise<void> {
    if (!this.isCurrent) throw new Error(this.writeRefusal ?? `${this.file.path} has not been read`);
    // A write that fails may still land, so the next `load` then reads the file.
    this.isCurrent = false;
    await (claims.length === 0 ? this.file.remove() : this.file.save({ claims }));
    [this.claims, this.isCurrent] = [claims, true];
  }
}

function fileIn(directory: string): StoredFile<typeof Stored> {
  return new StoredFile(join(directory, CLAIMS_FILE), Stored, { isPublic: true });
}

async function damageNotice({ damagedPath }: StoredFile<typeof Stored>): Promise<string | undefined> {
  if (!(await lstat(damagedPath).catch(() => undefined))) return undefined;
  return `the record of prepared claims was damaged, and is kept as ${damagedPath}; delete that file once the pods that were running then have gone, or the node has been rebooted`;
}
