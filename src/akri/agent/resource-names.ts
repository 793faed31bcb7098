export interface NameRequester {
  /** The Configuration's namespace and name. */
  readonly key: string;
  /** Its `creationTimestamp`. */
  readonly since: string;
  /** Called when a name that it has requested may have a new owner. */
  reconcile(): void;
}

/**
 * Decides who owns each resource name, since Configurations are namespaced and resource names are not. The node's own
 * config wins, and then the oldest Configuration, so a new one never displaces one that is in use.
 */
export class ResourceNames {
  private readonly requests = new Map<NameRequester, ReadonlySet<string>>();
  private native: ReadonlySet<string> = new Set();

  setNative(names: readonly string[]): void {
    this.native = new Set(names);
  }

  /**
   * Replaces the requester's names. `offer` runs after other Configurations have withdrawn the names that they lose,
   * and before they offer those that they gain, so no name is ever offered twice.
   */
  request(requester: NameRequester, names: ReadonlySet<string>, offer: () => void): void {
    const before = this.requests.get(requester) ?? new Set<string>();
    if (names.size > 0) this.requests.set(requester, names);
    else this.requests.delete(requester);
    this.notifyOthers(requester, names.difference(before));
    offer();
    this.notifyOthers(requester, before.difference(names));
  }

  /** Describes the name's owner, or returns undefined if that is the requester. */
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
