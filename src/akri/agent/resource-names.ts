export interface Contender {
  /** Namespace and name. */
  readonly key: string;
  /** When it was created, as RFC 3339 text in UTC. */
  readonly since: string;
  /** Called when a name that it wants may have changed hands. */
  reconsider(): void;
}

/**
 * Kubelet has one list of resource names, where Configurations have a namespace each. A contested name goes to the
 * node's own config, or else to the oldest Configuration, so a new one can never displace one that is in use.
 */
export class ResourceNames {
  private readonly wishes = new Map<Contender, ReadonlySet<string>>();
  private reserved: ReadonlySet<string> = new Set();

  reserve(names: ReadonlySet<string>): void {
    this.reserved = names;
  }

  /** `offer` runs after those who lose a name have withdrawn it, and before those who gain one offer it. */
  want(contender: Contender, names: ReadonlySet<string>, offer: () => void): void {
    const before = this.wishes.get(contender) ?? new Set<string>();
    if (names.size > 0) this.wishes.set(contender, names);
    else this.wishes.delete(contender);
    this.tellOthers(contender, names.difference(before));
    offer();
    this.tellOthers(contender, before.difference(names));
  }

  /** Says who has the name, if the contender does not. */
  rivalFor(contender: Contender, name: string): string | undefined {
    if (this.reserved.has(name)) return "the node's own config";
    const rank = ({ since, key }: Contender): string => `${since} ${key}`;
    const [older] =
      this.wishes.entries().find(([other, names]) => names.has(name) && rank(other) < rank(contender)) ?? [];
    return older && `the older Configuration ${older.key}`;
  }

  private tellOthers(contender: Contender, changed: ReadonlySet<string>): void {
    for (const [other, names] of [...this.wishes]) {
      if (other !== contender && !names.isDisjointFrom(changed)) other.reconsider();
    }
  }
}
