import { dirname, join } from "node:path";
import * as v from "valibot";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import { stat } from "../../runtime/async-files.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { CDI_VENDOR, devRootOf, seenRootOf } from "./edits.ts";
import { findTool, outputOf } from "./programs.ts";
import { addLibraryLinks, moveHostPaths, removeHooks, type SpecEdits, stripContainerPathRoot } from "./spec-changes.ts";

const MODES = { gpu: "nvml", "imex-channel": "imex", gds: "gds", mofed: "mofed", gdrcopy: "gdrcopy" };
const LIBRARY_LINKS_HOOK = "create-lib-symlinks";
/** From this version, nvidia-ctk has the flags for hooks and features, and the modes besides `nvml`. */
const WITH_OPTIONS = "1.18";
const WITH_DEVICE_IDS = "1.19";

const Spec = v.looseObject({ kind: v.string(), devices: v.array(v.looseObject({ name: v.string() })) });
export type Spec = v.InferOutput<typeof Spec> & SpecEdits;

export type CdiClass = keyof typeof MODES;

/** All inputs of one CDI spec file. Resources with equal jobs share one spec. */
export interface CdiJob extends Pick<NvidiaSettings, "driverRoot" | "driverMount" | "devRoot" | "timeoutSeconds"> {
  readonly cdiClass: CdiClass;
  readonly cdi: Omit<NvidiaSettings["cdi"], "annotationPrefix">;
}

export function cdiJob(cdiClass: CdiClass, settings: NvidiaSettings): CdiJob {
  const { driverRoot, driverMount, timeoutSeconds } = settings;
  const { annotationPrefix: _, ...cdi } = settings.cdi;
  return { cdiClass, cdi, driverRoot, driverMount, devRoot: devRootOf(settings), timeoutSeconds };
}

/** Has nvidia-ctk make the spec, with only the flags that its version has. With `onlyDevices`, for those alone. */
export async function generateSpec(
  job: CdiJob,
  onlyDevices: readonly string[] | undefined,
  context: { readonly clock: Clock; readonly signal: AbortSignal },
): Promise<{ spec: Spec; warning?: string }> {
  const { cdiClass, cdi, driverRoot, driverMount } = job;
  const tool = await findTool("nvidia-ctk", dirname(cdi.hookPath));
  if (!tool) throw new Error("nvidia-ctk is not installed");
  const options = { ...context, driverRoot: seenRootOf(job), limitSeconds: job.timeoutSeconds };
  const version = /version (\d+\.\d+\.\d+)/.exec(await outputOf(tool, ["--version"], options).catch(() => ""))?.[1];
  const has = (least: string): boolean => !version || Bun.semver.order(version, `${least}.0`) >= 0;
  const needs = (what: string, least: string): string => `${what} takes nvidia-ctk ${least}, and this is ${version}`;
  if (cdiClass !== "gpu" && !has(WITH_OPTIONS)) throw new Error(needs(`the mode ${MODES[cdiClass]}`, WITH_OPTIONS));

  const extras = [
    ...cdi.featureFlags.map((flag) => `--feature-flag=${flag}`),
    ...cdi.enableHooks.filter((hook) => hook !== LIBRARY_LINKS_HOOK).map((hook) => `--enable-hook=${hook}`),
  ];
  const isDevMounted = driverMount && devRootOf(job) === driverRoot && (await stat(join(driverMount, "dev")));
  const args = [
    ...[
      "cdi",
      "generate",
      "--format=json",
      `--mode=${MODES[cdiClass]}`,
      `--vendor=${CDI_VENDOR}`,
      `--class=${cdiClass}`,
    ],
    // Names each GPU both ways, so that running pods' CDI names still resolve after `idStrategy` changes.
    ...["--device-name-strategy=index", "--device-name-strategy=uuid"],
    `--driver-root=${seenRootOf(job)}`,
    `--dev-root=${isDevMounted ? driverMount : devRootOf(job)}`,
    `--nvidia-ctk-path=${cdi.hookPath}`,
    ...(has(WITH_OPTIONS) ? [...extras, ...cdi.disableHooks.map((hook) => `--disable-hook=${hook}`)] : []),
    ...(onlyDevices && has(WITH_DEVICE_IDS) ? onlyDevices.map((uuid) => `--device-id=${uuid}`) : []),
  ];
  const output = await outputOf(tool, args, options).catch((error: unknown) => {
    if (!onlyDevices || has(WITH_DEVICE_IDS)) throw error;
    throw new Error(`${messageOf(error)}; ${needs("leaving out a lost GPU", WITH_DEVICE_IDS)}`);
  });

  const spec = specIn(output, cdiClass);
  if (driverMount) moveHostPaths(spec, driverMount, driverRoot);
  stripContainerPathRoot(spec, cdi.containerPathRoot ?? "");
  removeHooks(spec, cdi.disableHooks);
  if (cdi.enableHooks.includes(LIBRARY_LINKS_HOOK)) addLibraryLinks(spec, cdi.hookPath);
  const isLeftOut = extras.length > 0 && !has(WITH_OPTIONS);
  return { spec, warning: isLeftOut ? needs(`${extras.join(" ")} is left out: it`, WITH_OPTIONS) : undefined };
}

/** With some feature flags, nvidia-ctk prints specs of other kinds too, one after another. */
export function specIn(text: string, cdiClass: CdiClass): Spec {
  const kind = `${CDI_VENDOR}/${cdiClass}`;
  try {
    const specs = text.split(/(?<=\})\s*(?=\{\s*"cdiVersion")/).map((one) => v.parse(Spec, JSON.parse(one)));
    const spec = specs.find((one) => one.kind === kind);
    if (!spec) throw new Error("it is of another kind");
    return spec as Spec;
  } catch (error) {
    throw new Error(`nvidia-ctk gave no spec for ${kind}: ${messageOf(error).slice(0, 200)}`);
  }
}
