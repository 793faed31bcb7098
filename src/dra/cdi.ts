import * as fs from "node:fs/promises";
import { join } from "node:path";
import * as v from "valibot";
import { AbsolutePath } from "../config/values.ts";
import type { ContainerEdits } from "../model/device.ts";
import { guarded, listDirectory, readText, stat } from "../runtime/async-files.ts";
import { cannot } from "../runtime/errors.ts";
import { removeFile, writeAtomically } from "../runtime/ordered-files.ts";
import { selfCommand } from "../runtime/self.ts";

const KIND_PART = "[A-Za-z][\\w.-]*[A-Za-z0-9]";

/** Specs are validated before writing. One error invalidates a whole file, and a one-letter class crashes containerd. */
const Spec = v.strictObject({
  cdiVersion: v.literal("0.5.0"),
  kind: v.pipe(v.string(), v.regex(new RegExp(`^${KIND_PART}/${KIND_PART}$`))),
  devices: v.pipe(
    v.array(
      v.strictObject({
        name: v.pipe(v.string(), v.regex(/^[A-Za-z0-9]([\w.:-]*[A-Za-z0-9])?$/)),
        containerEdits: v.strictObject({
          env: v.array(v.pipe(v.string(), v.regex(/^[^=\0]+=[^\0]*$/))),
          deviceNodes: v.array(
            v.strictObject({
              path: AbsolutePath,
              hostPath: AbsolutePath,
              permissions: v.pipe(v.string(), v.regex(/^[rwm]+$/)),
              fileMode: v.optional(v.number()),
              uid: v.optional(v.number()),
              gid: v.optional(v.number()),
            }),
          ),
          mounts: v.array(
            v.strictObject({ hostPath: AbsolutePath, containerPath: AbsolutePath, options: v.array(v.string()) }),
          ),
          hooks: v.optional(
            v.array(v.strictObject({ hookName: v.string(), path: AbsolutePath, args: v.array(v.string()) })),
          ),
        }),
      }),
    ),
    v.minLength(1),
  ),
});

type CdiEdits = v.InferInput<typeof Spec>["devices"][number]["containerEdits"];

/**
 * One resource's CDI specs: a file for each claim, with a device for each of its requests. With the class `reply`, a
 * file is for the devices of an Allocate reply.
 */
export class CdiFiles {
  private readonly kind: string;
  private readonly prefix: string;

  constructor(
    private readonly directory: string,
    driver: string,
    cdiClass: "claim" | "reply" = "claim",
  ) {
    // A CDI vendor has to start with a letter, which a driver need not.
    this.kind = `k8s.${driver}/${cdiClass}`;
    this.prefix = `k8s.${driver}-${cdiClass}_`;
  }

  pathOf(uid: string): string {
    return join(this.directory, `${this.prefix}${uid}.json`);
  }

  /** Writes the claim's spec if it differs, and returns the CDI device names for each request. */
  async write(uid: string, requests: ReadonlyMap<string, ContainerEdits>): Promise<Map<string, string[]>> {
    const all = await Promise.all(
      Array.from(requests, async ([request, edits]) => ({
        request,
        name: `${uid}-${request}`,
        containerEdits: await toCdi(edits),
      })),
    );
    // Leaves out a CDI device without edits, which the runtime would refuse.
    const devices = all.filter(({ containerEdits }) => Object.values(containerEdits).some(({ length }) => length > 0));
    if (devices.length === 0) await this.remove(uid);
    else
      await this.put(
        this.pathOf(uid),
        devices.map(({ name, containerEdits }) => ({ name, containerEdits })),
      );
    const own = new Map(devices.map(({ request, name }) => [request, [`${this.kind}=${name}`]]));
    return new Map(
      Array.from(requests, ([request, edits]) => [request, [...(own.get(request) ?? []), ...edits.cdiDevices]]),
    );
  }

  remove(uid: string): Promise<void> {
    return removeFile(this.pathOf(uid));
  }

  async removeAll(): Promise<void> {
    const names = (await listDirectory(this.directory)).filter((name) => name.startsWith(this.prefix));
    for (const name of names) await removeFile(join(this.directory, name));
  }

  private async put(path: string, devices: readonly object[]): Promise<void> {
    const spec = v.safeParse(Spec, { cdiVersion: "0.5.0", kind: this.kind, devices });
    if (!spec.success) throw new Error(`its CDI spec would be invalid at ${v.getDotPath(spec.issues[0])}`);
    const text = `${JSON.stringify(spec.output, undefined, 2)}\n`;
    try {
      // Only root may read it, since `env` can hold a secret.
      if ((await readText(path)) !== text || ((await stat(path))?.mode ?? 0) & 0o077)
        await writeAtomically(path, text, 0o600);
    } catch (error) {
      throw cannot(`write ${path}`, error);
    }
  }
}

async function toCdi({ env, nodes, mounts, symlinks = [] }: ContainerEdits): Promise<CdiEdits> {
  // CDI has no links, so the runtime runs this program to make them.
  const args = selfCommand("make-links", JSON.stringify(symlinks));
  return {
    env: Object.entries(env).map(([name, value]) => `${name}=${value}`),
    deviceNodes: await Promise.all(
      nodes.map(async ({ containerPath: path, hostPath, permissions, owner }) => ({
        path,
        hostPath: await resolveNode(hostPath),
        permissions,
        ...(owner && { fileMode: owner.mode, uid: owner.uid, gid: owner.gid }),
      })),
    ),
    mounts: mounts.map(({ hostPath, containerPath, readOnly }) => ({
      hostPath,
      containerPath,
      options: ["rbind", "rprivate", readOnly ? "ro" : "rw"],
    })),
    ...(symlinks.length > 0 && { hooks: [{ hookName: "createContainer", path: process.execPath, args }] }),
  };
}

/** The runtime does not follow symlinks in a CDI spec. So the spec names the real node, and is rewritten at a replug. */
async function resolveNode(path: string): Promise<string> {
  try {
    return await guarded(path, () => fs.realpath(path));
  } catch (error) {
    throw cannot(`find the device file ${path}`, error);
  }
}
