import { join } from "node:path";
import type { Cluster } from "../rig/cluster.ts";

const RUNNER = join(import.meta.dir, "../../src/testing/run-devices.ts");

/** Starts simulated devices inside the rig, as a unit, and waits until they listen. Stopping it unplugs them. */
export async function startDevices(cluster: Cluster, unit: string, devices: object): Promise<void> {
  const settings = ["--collect", "--service-type=notify", "--property=NotifyAccess=all", "--setenv=HOME=/run"];
  await cluster.run("systemd-run", "--unit", unit, ...settings, process.execPath, RUNNER, JSON.stringify(devices));
}
