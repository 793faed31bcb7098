const CONTAINER_HOOKS = ["createContainer", "startContainer"];

interface Edits {
  deviceNodes?: { path: string; hostPath?: string }[];
  mounts?: { containerPath: string }[];
  hooks?: { hookName: string; args?: string[] }[];
}

export interface SpecEdits {
  containerEdits?: Edits;
  devices: { containerEdits?: Edits }[];
}

/** Takes `root` off the paths that a container sees, in place. Bottlerocket keeps its driver under such a sysroot. */
export function stripContainerPathRoot(spec: SpecEdits, root: string): void {
  const prefix = root.replace(/\/+$/, "");
  if (!prefix) return;
  // A hook's argument may be `--flag=PATH`, or `TARGET::LINK`.
  const pattern = new RegExp(`(?<=^|=|::)${RegExp.escape(prefix)}(/|$|(?=::))`, "g");
  const strip = (text: string): string => text.replace(pattern, "/");
  for (const { containerEdits } of [spec, ...spec.devices]) {
    const { deviceNodes = [], mounts = [], hooks = [] } = containerEdits ?? {};
    for (const node of deviceNodes.filter(({ path }) => strip(path) !== path)) {
      Object.assign(node, { hostPath: node.hostPath || node.path, path: strip(node.path) });
    }
    for (const mount of mounts) mount.containerPath = strip(mount.containerPath);
    for (const hook of hooks.filter(({ hookName }) => CONTAINER_HOOKS.includes(hookName)))
      hook.args = hook.args?.map(strip);
  }
}
