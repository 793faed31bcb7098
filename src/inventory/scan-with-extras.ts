import type { ResourceSpec } from "../config/config.ts";
import { stat } from "../runtime/async-files.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import type { Scan, Source } from "../sources/source.ts";
import { withSymlinks } from "./symlinks.ts";

/**
 * Scans a source, and marks every device unhealthy while one of `extraDevices` or `mounts` is missing or hangs.
 * Otherwise the container would fail to start, or the runtime would make an empty directory in place of the mount.
 */
export async function scanWithExtras(
  spec: ResourceSpec,
  source: Source,
  notice: Notice,
  changed?: ReadonlySet<string>,
): Promise<Scan | undefined> {
  const needed = [...spec.extraDevices, ...spec.mounts.map(({ hostPath }) => hostPath)];
  let doubt: string | undefined;
  const reasonFor = async (path: string): Promise<string | undefined> => {
    await notice.path(path);
    try {
      return (await stat(path)) ? undefined : `${path} is missing`;
    } catch (error) {
      doubt = messageOf(error);
      return doubt;
    }
  };
  // Before the scan, so that the wait for a hung path cannot leave its result out of date.
  const reason = (await Promise.all(needed.map(reasonFor))).find((one) => one !== undefined);
  const found = await source.scan(notice, changed);
  const scan =
    found && spec.links ? { ...found, devices: await withSymlinks(found.devices, spec.links, notice) } : found;
  if (!scan || reason === undefined) return scan;
  const devices = scan.devices.map((one) => ({ ...one, unhealthyReason: one.unhealthyReason ?? reason }));
  return { ...scan, devices, doubt: scan.doubt ?? doubt };
}
