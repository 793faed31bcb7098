// Changes to a CDI spec that nvidia-ctk has made. Each works in place.

import { basename, join } from "node:path";

const CONTAINER_HOOKS = ["createContainer", "startContainer"];
/** Where programs built for Bottlerocket look for the driver's libraries. */
const TESLA_DIRECTORY = "/usr/lib/nvidia/tesla";

interface Edits {
  deviceNodes?: { path: string; hostPath?: string }[];
  mounts?: { containerPath: string; hostPath?: string }[];
  hooks?: { hookName: string; path?: string; args?: string[] }[];
}

export interface SpecEdits {
  containerEdits?: Edits;
  devices: { name: string; containerEdits?: Edits }[];
}

/** Takes `root` off the paths that a container sees. Bottlerocket keeps its driver under such a sysroot. */
export function stripContainerPathRoot(spec: SpecEdits, root: string): void {
  const prefix = root.replace(/\/+$/, "");
  if (!prefix) return;
  // A hook's argument may be `--flag=PATH`, or `TARGET::LINK`.
  const pattern = new RegExp(`(?<=^|=|::)${RegExp.escape(prefix)}(/|$|(?=::))`, "g");
  const strip = (text: string): string => text.replace(pattern, "/");
  for (const { deviceNodes = [], mounts = [], hooks = [] } of editsIn(spec)) {
    for (const node of deviceNodes.filter(({ path }) => strip(path) !== path)) {
      Object.assign(node, { hostPath: node.hostPath || node.path, path: strip(node.path) });
    }
    for (const mount of mounts) mount.containerPath = strip(mount.containerPath);
    for (const hook of hooks.filter(({ hookName }) => CONTAINER_HOOKS.includes(hookName)))
      hook.args = hook.args?.map(strip);
  }
}

/** For a driver that this process sees at `seen`, and the host at `real`. */
export function moveHostPaths(spec: SpecEdits, seen: string, real: string): void {
  const prefix = join(seen, "/");
  for (const { deviceNodes = [], mounts = [] } of editsIn(spec)) {
    for (const item of [...deviceNodes, ...mounts]) {
      if (item.hostPath?.startsWith(prefix)) item.hostPath = join(real, item.hostPath.slice(prefix.length));
    }
  }
}

/** Does what `--disable-hook` does, which nvidia-ctk has only from 1.18. */
export function removeHooks(spec: SpecEdits, names: readonly string[]): void {
  for (const edits of editsIn(spec)) {
    edits.hooks &&= edits.hooks.filter(
      ({ args = [] }) => !names.includes("all") && !names.includes(args[args[1] === "hook" ? 2 : 1] ?? ""),
    );
  }
}

/** The hook `create-lib-symlinks` of Bottlerocket's plugin, which no nvidia-ctk has. */
export function addLibraryLinks({ containerEdits: edits }: SpecEdits, hookPath: string): void {
  const links = (edits?.mounts ?? []).flatMap(({ containerPath }) => {
    const link = join(TESLA_DIRECTORY, basename(containerPath));
    return /\.so(\.\d+)*$/.test(link) && link !== containerPath ? ["--link", `${containerPath}::${link}`] : [];
  });
  if (!edits || links.length === 0) return;
  const program = basename(hookPath) === "nvidia-ctk" ? ["nvidia-ctk", "hook"] : [basename(hookPath)];
  const hook = { hookName: "createContainer", path: hookPath, args: [...program, "create-symlinks", ...links] };
  edits.hooks = [...(edits.hooks ?? []), hook];
}

function editsIn(spec: SpecEdits): Edits[] {
  return [spec, ...spec.devices].flatMap(({ containerEdits }) => containerEdits ?? []);
}
