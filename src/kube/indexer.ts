/** Indexes an informer's objects by something other than their key, such as their owner. */
export class Indexer<T> {
  private readonly groups = new Map<string, Map<string, T>>();

  constructor(private readonly groupsOf: (object: T) => readonly string[]) {}

  /** Applies an informer's change, and returns the groups that the object left or joined. */
  update(key: string, current: T | undefined, previous: T | undefined): Set<string> {
    const [left, joined] = [previous ? this.groupsOf(previous) : [], current ? this.groupsOf(current) : []];
    for (const group of left) {
      const members = this.groups.get(group);
      members?.delete(key);
      if (members?.size === 0) this.groups.delete(group);
    }
    if (current) {
      for (const group of joined) this.groups.set(group, (this.groups.get(group) ?? new Map()).set(key, current));
    }
    return new Set([...left, ...joined]);
  }

  members(group: string): T[] {
    return [...(this.groups.get(group)?.values() ?? [])];
  }
}
