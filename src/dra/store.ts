import { renameSync } from "node:fs";
import * as v from "valibot";
import { cannot } from "../runtime/errors.ts";
import { lstat, readText, removeFile, writeAtomically } from "../runtime/files.ts";

const VERSION = 1;

/** It becomes part of a file's name. */
export const ClaimUid = v.pipe(v.string(), v.regex(/^[\da-zA-Z]([\w-]{0,62}[\da-zA-Z])?$/));

const PreparedClaim = v.object({
  uid: ClaimUid,
  namespace: v.string(),
  name: v.string(),
  /** `id` is the replica's. With `admin`, the claim does not have it to itself. */
  devices: v.array(v.object({ request: v.string(), id: v.string(), admin: v.optional(v.boolean()) })),
});

const Stored = v.object({ version: v.literal(VERSION), claims: v.array(PreparedClaim) });

export type PreparedClaim = v.InferOutput<typeof PreparedClaim>;

/** The claims that one resource has prepared. A change is on disk before it is in memory. */
export class ClaimStore {
  private claims = new Map<string, PreparedClaim>();
  /** Why the file may not be replaced. */
  private locked?: string;

  constructor(private readonly path: string) {
    try {
      this.load();
    } catch (error) {
      this.locked = cannot(`read ${path}`, error).message;
    }
  }

  get damagedPath(): string {
    return `${this.path}.damaged`;
  }

  /** Set while there may be prepared claims that are not known here. */
  get problem(): string | undefined {
    const kept = this.damagedPath;
    if (this.locked || !lstat(kept)) return this.locked;
    return `the record of prepared claims was damaged, and is kept as ${kept}; delete that file once the pods that were running then have gone, or the node has been rebooted`;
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
    try {
      if (claims.length === 0) removeFile(this.path);
      else writeAtomically(this.path, `${JSON.stringify({ version: VERSION, claims }, undefined, 2)}\n`);
    } catch (error) {
      throw cannot(`write ${this.path}`, error);
    }
    this.claims = new Map(claims.map((claim) => [claim.uid, claim]));
  }

  private load(): void {
    const text = readText(this.path);
    if (text === undefined) return;
    const json = v.safeParse(v.pipe(v.string(), v.parseJson()), text).output;
    const stored = v.safeParse(Stored, json);
    if (stored.success) this.claims = new Map(stored.output.claims.map((claim) => [claim.uid, claim]));
    else if (v.is(v.object({ version: v.pipe(v.number(), v.gtValue(VERSION)) }), json)) {
      this.locked = `${this.path} is from a newer devplugd; it is left as it is, and no claim is prepared`;
    } else renameSync(this.path, this.damagedPath);
  }
}
