import { basename, dirname, resolve } from "node:path";
import * as v from "valibot";
import { NvidiaPathsSchema, NvidiaSchema, type NvidiaSettings } from "../config/nvidia-schema.ts";
import type { WrittenResource } from "../config/resource-schema.ts";
import { realpath } from "../runtime/async-files.ts";

// Whoever writes a DeviceOffer is trusted with the node's devices, but not with its programs and files.

/** The keys of `nvidia` that only the node's own config may set, as dotted paths. */
export const NODE_ONLY_KEYS: readonly string[] = Object.keys(NvidiaPathsSchema.entries).flatMap((key) =>
  key === "cdi" ? Object.keys(NvidiaPathsSchema.entries.cdi.wrapped.entries).map((inner) => `cdi.${inner}`) : key,
);

/** Why the resource may not come from a DeviceOffer, if it may not. */
export async function refusalOf(
  resource: WrittenResource,
  allowMounts: readonly string[],
): Promise<string | undefined> {
  const { nvidia } = resource;
  const defaults = v.parse(NvidiaSchema, {});
  const key = nvidia && NODE_ONLY_KEYS.find((one) => valueAt(nvidia, one) !== valueAt(defaults, one));
  if (key) return `nvidia.${key} can be set only in the node's own config, under cluster.nvidia`;
  for (const path of hostPathsOf(resource)) {
    if (!(await isAllowed(path, allowMounts))) return `${path} is outside this node's cluster.allowMounts`;
  }
  return undefined;
}

function valueAt(settings: NvidiaSettings, path: string): unknown {
  return path.split(".").reduce((value, key) => (value as Record<string, unknown>)[key], settings as unknown);
}

/** What a container would get mounted, and the files that the agent would read and pass on. */
function hostPathsOf({ mounts, generic = [], nvidia, handler, onvif }: WrittenResource): string[] {
  return [
    ...mounts.map(({ hostPath }) => hostPath),
    ...generic.flatMap(({ paths }) => paths.flatMap(({ type, path }) => (type === "Mount" ? path : []))),
    ...Object.values(handler?.secretFiles ?? {}),
    ...(onvif?.credentials.map(({ passwordFile }) => passwordFile) ?? []),
    ...[nvidia?.mpsRoot, onvif?.caFile].filter((path) => path !== undefined),
  ];
}

/** Both as written and with its links followed. A glob could match a link that leads out, so it has to be listed itself. */
async function isAllowed(path: string, allowMounts: readonly string[]): Promise<boolean> {
  if (allowMounts.includes(path)) return true;
  if (/[*?[\\]|(^|\/)\.\.(\/|$)/.test(path)) return false;
  for (const allowed of allowMounts.filter((one) => isWithin(resolve(path), resolve(one)))) {
    if (isWithin(await resolved(path), await resolved(allowed))) return true;
  }
  return false;
}

/** Follows the links in as much of the path as exists. */
async function resolved(path: string): Promise<string> {
  return (await realpath(path)) ?? resolve(await resolved(dirname(path)), basename(path));
}

function isWithin(path: string, directory: string): boolean {
  return directory === "/" || `${path}/`.startsWith(`${directory}/`);
}
