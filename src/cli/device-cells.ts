import { some } from "../runtime/text.ts";
import type { DeviceReport } from "../status/report.ts";
import { type Cell, styled } from "./output.ts";

/** The columns DEVICE, DEVICE FILES and HEALTH, as `status` and `discover` both show them. */
export function describeDevice({ id, nodes, reason }: DeviceReport): Cell[] {
  const paths = nodes.map(({ hostPath }) => hostPath);
  const health = reason === undefined ? styled("green", "healthy") : styled("red", `unhealthy: ${reason}`);
  return [id, some(paths, 2) || "-", health];
}
