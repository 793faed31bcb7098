import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import { some } from "../../runtime/text.ts";
import { type Gpu, isDisplay, type MigDevice, toPciAddress } from "./gpu.ts";

/** What a pod can be given: a whole GPU, or one MIG device of it. */
export interface Unit {
  readonly gpu: Gpu;
  readonly mig?: MigDevice;
}

export interface Selection {
  readonly units: readonly Unit[];
  /** With `mig: mixed`, the MIG devices that belong in resources of their own. */
  readonly others: readonly Required<Unit>[];
  readonly warnings: readonly string[];
}

export function uuidOf({ gpu, mig }: Unit): string {
  return (mig ?? gpu).uuid;
}

export function indexOf({ gpu, mig }: Unit): string {
  return mig ? `${gpu.index}:${mig.index}` : String(gpu.index);
}

/** A MIG profile as it appears in a resource name, where `+` is not allowed. */
export function profileName(profile: string): string {
  return profile.replaceAll("+", ".");
}

export function overlap(one: Unit, other: Unit): boolean {
  return one.gpu.uuid === other.gpu.uuid && (!one.mig || !other.mig || one.mig.uuid === other.mig.uuid);
}

/** A selector that matches a GPU also matches each of its MIG devices. */
export function matches(selectors: readonly string[], unit: Unit): boolean {
  const { index, uuid, pciAddress, model } = unit.gpu;
  const names = [String(index), uuid, pciAddress, model, indexOf(unit), uuidOf(unit)].map((name) => name.toLowerCase());
  return selectors.some((selector) =>
    selector.includes("*")
      ? new Bun.Glob(selector.toLowerCase()).match(model.toLowerCase().replaceAll("/", " "))
      : names.includes(toPciAddress(selector)),
  );
}

export function select(all: readonly Gpu[], settings: NvidiaSettings): Selection {
  const { mig: strategy, migProfile, gpus, exclude = [], share } = settings;
  const wanted = (unit: Unit): boolean => (!gpus || matches(gpus, unit)) && !matches(exclude, unit);
  const compute = all.filter((gpu) => !isDisplay(gpu));
  const allWhole = compute.map((gpu) => ({ gpu }));
  const allMigs = compute.flatMap((gpu) => (gpu.migDevices ?? []).map((mig) => ({ gpu, mig })));
  const [whole, migs] = [allWhole.filter(wanted), allMigs.filter(wanted)];
  if (migProfile) {
    const units = migs.filter(({ mig }) => profileName(mig.profile) === profileName(migProfile));
    return { units, others: [], warnings: [] };
  }

  const warnings = [...(gpus ?? []), ...exclude, ...share.flatMap((rule) => rule.gpus)]
    .filter((selector) => ![...allWhole, ...allMigs].some((unit) => matches([selector], unit)))
    .map((selector) => `no GPU matches ${JSON.stringify(selector)}`);
  const plain = whole.filter(({ gpu }) => !gpu.migDevices);
  const empty = whole.filter(({ gpu }) => gpu.migDevices?.length === 0).map(indexOf);
  if (strategy === "none" || migs.length + empty.length === 0) return { units: whole, others: [], warnings };
  if (empty.length > 0) warnings.push(`GPU ${some(empty)} is in MIG mode, but no MIG device is found on it`);

  if (strategy === "mixed") {
    const split = migs.filter(({ mig }) => /^\d+c\./.test(mig.profile));
    const advice = "has only part of its GPU instance, so it is offered only where migProfile names it";
    if (split.length > 0) warnings.push(`MIG device ${some(split.map(indexOf))} ${advice}`);
    return { units: plain, others: migs.filter((unit) => !split.includes(unit)), warnings };
  }
  const kinds = new Set([...migs.map(({ mig }) => mig.profile), ...plain.map(() => "whole GPUs")]);
  if (kinds.size <= 1 && empty.length === 0) return { units: migs, others: [], warnings };
  const found = some([...kinds, ...(empty.length > 0 ? ["empty GPUs"] : [])]);
  warnings.push(
    `nothing is offered: the MIG strategy single needs MIG devices of one profile only, but found ${found}`,
  );
  return { units: [], others: [], warnings };
}
