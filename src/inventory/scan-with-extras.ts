import type { ResourceSpec } from "../config/config.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { stat } from "../runtime/files.ts";
import type { Scan, Source } from "../sources/source.ts";

/**
 * Scans a source, and marks every device unhealthy while one of `extraDevices` or `mounts` is missing.
 * Otherwise the container would fail to start, or the runtime would make an empty directory on the host in place of a missing mount.
 */
export async function scanWithExtras(spec: ResourceSpec, source: Source, notice: Notice): Promise<Scan | undefined> {
  const needed = [...spec.extraDevices, ...spec.mounts.map(({ hostPath }) => hostPath)];
  for (const path of needed) notice.path(path);
  const scan = await source.scan(notice);
  const missing = needed.find((path) => !stat(path));
  if (!scan || missing === undefined) return scan;
  return {
    ...scan,
    devices: scan.devices.map((device) => ({
      ...device,
      unhealthyReason: device.unhealthyReason ?? `${missing} is missing`,
    })),
  };
}
