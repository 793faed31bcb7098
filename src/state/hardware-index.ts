import type { Device } from "../model/device.ts";

// A hardware key is a path, usually a sysfs devpath. Two keys overlap if they are equal or one lies below the other, as
// a tty lies below its USB device.

export function keysOf(devices: readonly Device[]): Set<string> {
  const keys = new Set<string>();
  for (const { hardware = [] } of devices) for (const key of hardware) keys.add(key);
  return keys;
}

export function overlap(keys: readonly string[], others: readonly string[]): boolean {
  const contains = (whole: string, part: string): boolean => part === whole || part.startsWith(`${whole}/`);
  return keys.some((key) => others.some((other) => contains(key, other) || contains(other, key)));
}

/** Which resources offer which hardware. A lookup costs the key's depth plus the matches, not the number of resources. */
export class HardwareIndex {
  private readonly keys = new Map<string, ReadonlySet<string>>();
  private readonly resources = new Map<string, readonly string[]>();
  /** The keys and their parent paths as a tree, to find the keys below a given one. */
  private readonly children = new Map<string, Set<string>>();

  /** Replaces a resource's keys, and returns those that it gained or lost. */
  set(resource: string, keys: ReadonlySet<string>): ReadonlySet<string> {
    const changed = keys.symmetricDifference(this.keys.get(resource) ?? new Set<string>());
    if (keys.size > 0) this.keys.set(resource, keys);
    else this.keys.delete(resource);
    for (const key of changed) {
      const names = (this.resources.get(key) ?? []).filter((name) => name !== resource);
      if (keys.has(key)) names.push(resource);
      if (names.length > 0) this.resources.set(key, names);
      else this.resources.delete(key);
      this.relink(key);
    }
    return changed;
  }

  /** Yields each resource whose hardware overlaps one of these keys, with the deeper of the two keys. */
  *overlapping(keys: Iterable<string>): Generator<[resource: string, key: string]> {
    for (const key of keys) {
      for (let above = parentOf(key); above; above = parentOf(above)) {
        for (const resource of this.resources.get(above) ?? []) yield [resource, key];
      }
      const atOrBelow = [key];
      for (const path of atOrBelow) {
        for (const resource of this.resources.get(path) ?? []) yield [resource, path];
        for (const child of this.children.get(path) ?? []) atOrBelow.push(child);
      }
    }
  }

  resourcesWith(keys: Iterable<string>): Set<string> {
    return new Set(this.overlapping(keys).map(([resource]) => resource));
  }

  /** Adds the path to the tree if it is in use, or removes it if not, and does the same for its parents. */
  private relink(path: string): void {
    const parent = parentOf(path);
    const inUse = this.resources.has(path) || this.children.has(path);
    const siblings = this.children.get(parent) ?? new Set();
    if (!parent || siblings.has(path) === inUse) return;
    if (inUse) this.children.set(parent, siblings.add(path));
    else if (siblings.delete(path) && siblings.size === 0) this.children.delete(parent);
    this.relink(parent);
  }
}

/** Empty at the top. */
function parentOf(path: string): string {
  return path.slice(0, Math.max(0, path.lastIndexOf("/")));
}
