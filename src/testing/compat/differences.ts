/** The keys under which nothing may be added either: what a container is given, and what kubelet is offered. */
const EXACT = ["replies", "lists", "links", "cdi"];

/**
 * Where `today` breaks with `recorded`. A new key of an object is no difference, so a set that may grow is recorded as
 * an object's keys. Lists have to keep their length and order.
 */
export function differences(recorded: unknown, today: unknown, path: string[] = []): string[] {
  const shown = (value: unknown): string => JSON.stringify(value)?.slice(0, 400) ?? "absent";
  const changed = [`${path.join(" > ")}: was ${shown(recorded)}, is ${shown(today)}`];
  if (!isObject(recorded) || !isObject(today)) return recorded === today ? [] : changed;
  if (Array.isArray(recorded) !== Array.isArray(today)) return changed;
  if (Array.isArray(recorded) && recorded.length !== today.length) return changed;
  const keys = Object.keys(EXACT.includes(path[0] ?? "") ? { ...recorded, ...today } : recorded);
  return keys.flatMap((key) => differences(recorded[key], today[key], [...path, key]));
}

export function setOf(members: Iterable<string>): Record<string, true> {
  return Object.fromEntries([...members].sort().map((member) => [member, true]));
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}
