import { dirname } from "node:path";
import type { Device } from "../model/device.ts";
import { some } from "../runtime/text.ts";

/**
 * For each resource, what it shares with another: the same device, or a part of it, as a tty is of its raw USB node.
 * Kubelet keeps separate books for each name, so it would hand such hardware to two pods.
 */
export function findOverlaps(
  resources: readonly { name: string; devices: readonly Device[] }[],
): Map<string, string[]> {
  const selectors = new Map<string, Set<string>>();
  for (const { name, devices } of resources) {
    for (const path of devices.flatMap(({ hardware = [] }) => hardware)) {
      selectors.set(path, (selectors.get(path) ?? new Set()).add(name));
    }
  }

  const shared = new Map(resources.map(({ name }) => [name, { others: new Set<string>(), paths: new Set<string>() }]));
  const note = (names: ReadonlySet<string>, others: ReadonlySet<string>, path: string): void => {
    for (const name of names) {
      for (const other of others) {
        if (other === name) continue;
        shared.get(name)?.others.add(other);
        shared.get(name)?.paths.add(path.slice(path.lastIndexOf("/") + 1));
      }
    }
  };
  for (const [path, names] of selectors) {
    for (const whole of wholesOf(path)) {
      const others = selectors.get(whole);
      if (!others) continue;
      note(names, others, path);
      note(others, names, path);
    }
  }
  return new Map(
    Array.from(shared, ([name, { others, paths }]) => [
      name,
      others.size > 0
        ? [
            `shares ${some([...paths].sort())} with ${some([...others].sort())}, so two pods can be given the same hardware`,
          ]
        : [],
    ]),
  );
}

/** Tells whether a device is one of these, or a part of one, or has one as a part. */
export function touchingAnyOf(devices: readonly Device[]): (device: Device) => boolean {
  const paths = new Set(devices.flatMap(({ hardware = [] }) => hardware));
  const wholes = new Set([...paths].flatMap(wholesOf));
  return ({ hardware = [] }) =>
    hardware.some((path) => wholes.has(path) || wholesOf(path).some((whole) => paths.has(whole)));
}

/** The path, and each that it is below. */
function wholesOf(path: string): string[] {
  return path.length > 1 ? [path, ...wholesOf(dirname(path))] : [];
}
