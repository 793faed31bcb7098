import type { Config, ResourceSpec } from "../config/config.ts";
import { createResource } from "../inventory/create-resource.ts";
import { withinLimits } from "../inventory/limits.ts";
import { scanWithExtras } from "../inventory/scan-with-extras.ts";
import type { Resource } from "../model/resource.ts";
import { systemClock, within } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import { FileWatcher, noticeNothing } from "../runtime/file-watcher.ts";
import { Latest } from "../runtime/latest.ts";
import { Problems } from "../runtime/problems.ts";
import type { Scan, Source } from "../sources/source.ts";
import { Sources } from "../sources/sources.ts";
import { describeOverlaps } from "../state/conflicts.ts";
import { HardwareIndex, keysOf } from "../state/hardware-index.ts";
import { type DeviceReport, reportDevices } from "../status/report.ts";

const SCAN_LIMIT_MS = 15_000;

export interface Preview {
  readonly name: string;
  readonly devices: readonly DeviceReport[];
  /** What was skipped or refused, and why a rule matches nothing. */
  readonly notes: readonly string[];
  /** Those of the notes that say what is doubtful about the devices found. */
  readonly advice: readonly string[];
}

interface Outcome {
  readonly name: string;
  readonly resource?: Resource;
  readonly notes: readonly string[];
  readonly advice?: readonly string[];
  readonly derived?: Scan["derived"];
}

/** Scans with the agent's own sources to show what a config would offer. It registers and writes nothing. */
export async function preview({ resources: specs, directories }: Config): Promise<Preview[]> {
  const files = new FileWatcher(systemClock, new Problems(() => {}));
  const sources = new Sources({ directories, clock: systemClock, log() {}, files, dryRun: true });
  // All sources stay open until the end, as in the agent: which GPUs one resource gets depends on the others.
  const opened: Source[] = [];

  async function scanOnce(spec: ResourceSpec): Promise<Outcome> {
    const { name } = spec;
    const changes = new Latest(0);
    try {
      const source = sources.open(spec, () => changes.set(changes.get() + 1));
      opened.push(source);
      const { devices: found, warnings, derived } = await firstScan(spec, source, changes);
      const { devices, excess } = withinLimits(spec, found);
      const advice = source.advise?.(found) ?? [];
      const notes = [...warnings, ...advice, ...(excess ? [excess] : []), ...((await source.explain?.(found)) ?? [])];
      return {
        name,
        resource: createResource(spec, devices),
        notes,
        advice,
        derived,
      };
    } catch (error) {
      return { name, notes: [messageOf(error)] };
    }
  }

  const outcomes = await Promise.all(specs.map(scanOnce));
  for (const spec of outcomes.flatMap(({ derived = [] }) => derived)) {
    if (!outcomes.some(({ name }) => name === spec.name)) outcomes.push(await scanOnce(spec));
  }
  for (const source of opened) source.close?.();

  const index = new HardwareIndex();
  for (const { name, resource } of outcomes) index.set(name, keysOf(resource?.devices ?? []));
  return outcomes.map(({ name, resource, notes, advice = [] }) => ({
    name,
    devices: resource ? reportDevices(resource, []) : [],
    notes: [...notes, ...(resource ? describeOverlaps([resource], index) : [])],
    advice,
  }));
}

function firstScan(spec: ResourceSpec, source: Source, changes: Latest<number>): Promise<Scan> {
  const timeout = new AbortController();
  const firstResult = async (): Promise<Scan> => {
    for await (const _ of changes.values(timeout.signal)) {
      const scan = await scanWithExtras(spec, source, noticeNothing);
      if (scan) return scan;
    }
    throw timeout.signal.reason;
  };
  return within(systemClock, SCAN_LIMIT_MS, firstResult(), () => {
    timeout.abort(new Error(`the scan did not finish in ${SCAN_LIMIT_MS / 1000} s`));
    throw timeout.signal.reason;
  });
}
