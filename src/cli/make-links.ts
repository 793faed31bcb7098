import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import type { Symlink } from "../model/device.ts";
import { ContainerRoot } from "../replug/helper/container-root.ts";
import { Directory } from "../replug/helper/directory.ts";
import type { ExitStatus } from "./output.ts";

/** An OCI `createContainer` hook. It runs in the container's mount namespace, before the container's root is entered. */
export async function makeLinks(symlinks: string): Promise<ExitStatus> {
  const { bundle } = await Bun.stdin.json();
  const { root } = JSON.parse(readFileSync(`${bundle}/config.json`, "utf8"));
  using container = new ContainerRoot(Directory.open("/proc/self"), resolve(bundle, root.path));
  for (const { path, target } of JSON.parse(symlinks) as Symlink[]) container.putSymlink(path, target);
  return 0;
}
