import { dirname } from "node:path";
import type { Config, Directories, ResourceSpec } from "../config/config.ts";
import { nearest } from "../config/shape.ts";
import { createResource } from "../inventory/create-resource.ts";
import { findOverlaps } from "../inventory/overlaps.ts";
import { survey } from "../inventory/survey.ts";
import { Links } from "../kubelet/links.ts";
import type { Resource } from "../model/resource.ts";
import { systemClock, within } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import { FileWatcher, noticeNothing } from "../runtime/file-watcher.ts";
import { listDirectory, lstat, stat } from "../runtime/files.ts";
import { Problems } from "../runtime/problems.ts";
import { expandGlob } from "../sources/expand-glob.ts";
import { DeviceTree } from "../sources/hardware/device-tree.ts";
import { describeNearMiss, explain } from "../sources/hardware/explain.ts";
import { rulesOf } from "../sources/hardware/hardware.ts";
import type { Scan } from "../sources/source.ts";
import { Sources } from "../sources/sources.ts";
import { type DeviceReport, reportDevices } from "../status/report.ts";

const SCAN_LIMIT_MS = 15_000;

export interface Preview {
  readonly name: string;
  readonly devices: readonly DeviceReport[];
  /** What was skipped or refused, and why a rule matches nothing. */
  readonly notes: readonly string[];
}

/** What a config would offer, by the agent's own sources. It registers nothing and writes nothing. */
export async function preview({ resources: specs, directories }: Config): Promise<Preview[]> {
  const files = new FileWatcher(systemClock, new Problems(() => {}));
  const sources = new Sources({ directories, clock: systemClock, log() {}, files, dryRun: true });
  const tree = new DeviceTree(directories);
  const results = await Promise.all(
    specs.map(async (spec): Promise<{ name: string; resource?: Resource; notes: string[] }> => {
      try {
        const { devices, warnings } = await scanOnce(sources, spec);
        const notes = [...warnings, ...(await whyNothing(spec, tree, directories, devices.length))];
        return { name: spec.name, resource: createResource(spec, devices, new Links(directories.state)), notes };
      } catch (error) {
        return { name: spec.name, notes: [messageOf(error)] };
      }
    }),
  );
  const overlaps = findOverlaps(results.flatMap(({ resource }) => resource ?? []));
  return results.map(({ name, resource, notes }) => ({
    name,
    devices: resource ? reportDevices(resource, []) : [],
    notes: [...notes, ...(overlaps.get(name) ?? [])],
  }));
}

async function scanOnce(sources: Sources, spec: ResourceSpec): Promise<Scan> {
  let news = Promise.withResolvers<void>();
  const source = sources.open(spec, () => news.resolve());
  const untilKnown = async (): Promise<Scan> => {
    const scan = await survey(spec, source, noticeNothing);
    if (scan) return scan;
    await news.promise;
    news = Promise.withResolvers();
    return untilKnown();
  };
  try {
    return await within(systemClock, SCAN_LIMIT_MS, untilKnown(), () => {
      throw new Error(`the scan did not finish in ${SCAN_LIMIT_MS / 1000} s`);
    });
  } finally {
    source.close?.();
  }
}

async function whyNothing(
  spec: ResourceSpec,
  tree: DeviceTree,
  { udev }: Directories,
  found: number,
): Promise<string[]> {
  if (spec.isolatedCpus) return found > 0 ? [] : ["the kernel isolates no CPU; boot it with isolcpus="];
  const notes = (spec.paths ?? []).flatMap(whyNoPath);
  for (const rule of rulesOf(spec)) {
    const miss = await explain(tree, rule);
    if (!miss) continue;
    const needsUdev = miss.failed.some(({ clause }) => /^(ENV|TAG|SYMLINK)/.test(clause)) && !stat(`${udev}/data`);
    notes.push(describeNearMiss(miss) + (needsUdev ? `; udev is not running here (there is no ${udev}/data)` : ""));
  }
  return notes;
}

function whyNoPath(pattern: string): string[] {
  if (expandGlob(pattern, noticeNothing).some((path) => lstat(path))) return [];
  let [directory, name] = [dirname(pattern), pattern];
  while (!stat(directory)) [directory, name] = [dirname(directory), directory];
  const missing = name.slice(directory.length).replace(/^\//, "");
  const guess = nearest(missing.replace(/[*?]|\[.*?\]/g, ""), listDirectory(directory));
  return [`nothing matches ${pattern}: ${directory} has no ${missing}${guess ? `; the nearest is ${guess}` : ""}`];
}
