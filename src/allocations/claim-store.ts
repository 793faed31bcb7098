import { join } from "node:path";
import * as v from "valibot";
import { messageOf } from "../runtime/errors.ts";
import { tryLstat } from "../runtime/resolver.ts";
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
  private file: StoredFile<typeof Stored>;
  private claims: ReadonlyMap<string, PreparedClaim> = new Map();
  /** Why the file may not be replaced. While this is set, each access tries to read the file again. */
  private writeRefusal?: string;

  constructor(private readonly directory: string) {
    this.file = this.open();
  }

  get damagedPath(): string {
    return this.file.damagedPath;
  }

  /** Set while there may be prepared claims that are not known here. */
  get problem(): string | undefined {
    return this.writeRefusal ?? damageNotice(this.file);
  }

  all(): PreparedClaim[] {
    return [...this.current().values()];
  }

  get(uid: string): PreparedClaim | undefined {
    return this.current().get(uid);
  }

  heldIds(): Set<string> {
    return new Set(this.all().flatMap(({ devices }) => devices.map(({ id }) => id)));
  }

  put(claim: PreparedClaim): void {
    this.save([...this.all().filter(({ uid }) => uid !== claim.uid), claim]);
  }

  remove(uid: string): void {
    if (this.current().has(uid)) this.save(this.all().filter((claim) => claim.uid !== uid));
  }

  private current(): ReadonlyMap<string, PreparedClaim> {
    if (this.writeRefusal) this.file = this.open();
    return this.claims;
  }

  private open(): StoredFile<typeof Stored> {
    const file = openFile(this.directory);
    this.claims = byUid(file.content?.claims ?? []);
    try {
      if (file.readError?.kind === "damaged") file.setAside();
      this.writeRefusal = file.readError && `${file.readError.message}; no claim is prepared`;
    } catch (error) {
      this.writeRefusal = messageOf(error);
    }
    return file;
  }

  private save(claims: PreparedClaim[]): void {
    if (this.writeRefusal) throw new Error(this.writeRefusal);
    if (claims.length === 0) this.file.remove();
    else this.file.save({ claims });
    this.claims = byUid(claims);
  }
}

function openFile(directory: string): StoredFile<typeof Stored> {
  return new StoredFile(join(directory, CLAIMS_FILE), Stored, { isPublic: true });
}

function damageNotice({ damagedPath }: StoredFile<typeof Stored>): string | undefined {
  if (!tryLstat(damagedPath)) return undefined;
  return `the record of prepared claims was damaged, and is kept as ${damagedPath}; delete that file once the pods that were running then have gone, or the node has been rebooted`;
}

function byUid(claims: readonly PreparedClaim[]): Map<string, PreparedClaim> {
  return new Map(claims.map((claim) => [claim.uid, claim]));
}
