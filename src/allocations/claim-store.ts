import { join } from "node:path";
import * as v from "valibot";
import { messageOf } from "../runtime/errors.ts";
import { lstat } from "../runtime/files.ts";
import { StoredFile } from "../runtime/stored-file.ts";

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
export function readClaims(directory: string): { claims: readonly PreparedClaim[]; error?: string } {
  const file = openFile(directory);
  return { claims: file.content?.claims ?? [], error: file.readError?.message ?? damageNotice(file) };
}

/** The claims that one resource has prepared, for the driver that holds its lock. A change reaches the disk first. */
export class ClaimStore {
  private readonly file: StoredFile<typeof Stored>;
  private claims: ReadonlyMap<string, PreparedClaim>;
  /** Why the file may not be replaced. */
  private readonly locked?: string;

  constructor(directory: string) {
    this.file = openFile(directory);
    this.claims = byUid(this.file.content?.claims ?? []);
    try {
      if (this.file.readError?.kind === "damaged") this.file.setAside();
      this.locked = this.file.readError && `${this.file.readError.message}; no claim is prepared`;
    } catch (error) {
      this.locked = messageOf(error);
    }
  }

  get damagedPath(): string {
    return this.file.damagedPath;
  }

  /** Set while there may be prepared claims that are not known here. */
  get problem(): string | undefined {
    return this.locked ?? damageNotice(this.file);
  }

  all(): PreparedClaim[] {
    return [...this.claims.values()];
  }

  get(uid: string): PreparedClaim | undefined {
    return this.claims.get(uid);
  }

  heldIds(): Set<string> {
    return new Set(this.all().flatMap(({ devices }) => devices.map(({ id }) => id)));
  }

  put(claim: PreparedClaim): void {
    this.save([...this.all().filter(({ uid }) => uid !== claim.uid), claim]);
  }

  remove(uid: string): void {
    if (this.claims.has(uid)) this.save(this.all().filter((claim) => claim.uid !== uid));
  }

  private save(claims: PreparedClaim[]): void {
    if (this.locked) throw new Error(this.locked);
    if (claims.length === 0) this.file.remove();
    else this.file.save({ claims });
    this.claims = byUid(claims);
  }
}

function openFile(directory: string): StoredFile<typeof Stored> {
  return new StoredFile(join(directory, CLAIMS_FILE), Stored, { isPublic: true });
}

function damageNotice({ damagedPath }: StoredFile<typeof Stored>): string | undefined {
  if (!lstat(damagedPath)) return undefined;
  return `the record of prepared claims was damaged, and is kept as ${damagedPath}; delete that file once the pods that were running then have gone, or the node has been rebooted`;
}

function byUid(claims: readonly PreparedClaim[]): Map<string, PreparedClaim> {
  return new Map(claims.map((claim) => [claim.uid, claim]));
}
