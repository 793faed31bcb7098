export interface NameRequester {
  /** Namespace and name. */
  readonly key: string;
  /** When it was created, as RFC 3339 text in UTC. */
  readonly since: string;
  /** Called when a name that it wants may have changed hands. */
  reconcile(): void;
}

/**
 * Kubelet has one list of resource names, where Configurations have a namespace each. A contested name goes to the
 * node's own config, or else to the oldest Configuration, so a new one can never displace one that is in use.
 */
export class ResourceNames {
  private readonly requests = new Map<NameRequester, ReadonlySet<string>>();
  private native: ReadonlySet<string> = new Set();

  setNative(names: readonly string[]): void {
    this.native = new Set(names);
  }

  /** `offer` runs after those who lose a name have withdrawn it, and before those who gain one offer it. */
  request(requester: NameRequester, names: ReadonlySet<string>, offer: () => void): void {
    const before = this.requests.get(requester) ?? new Set<string>();
    if (names.size > 0) this.requests.set(requester, names);
    else this.requests.delete(requester);
    this.notifyOthers(requester, names.difference(before));
    offer();
    this.notifyOthers(requester, before.difference(names));
  }

  /** Says who has the name, if the contender does not. */
  otherOwnerOf(requester: NameRequester, name: string): string | undefined {
    if (this.native.has(name)) return "the node's own config";
    const rank = ({ since, key }: NameRequester): string => `${since} ${key}`;
    const [older] =
      this.requests.entries().find(([other, names]) => names.has(name) && rank(other) < rank(requester)) ?? [];
    return older && `the older Configuration ${older.key}`;
  }

  private notifyOthers(requester: NameRequester, changed: ReadonlySet<string>): void {
    for (const [other, names] of [...this.requests]) {
      if (other !== requester && !names.isDisjointFrom(changed)) other.reconcile();
    }
  }
}
