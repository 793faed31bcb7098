import type { Roots } from "../sources/hardware/sys-device.ts";
import type { ConfigurationReport } from "../status/report.ts";
import { type Finding, note } from "./finding.ts";

/** Explains each udev Configuration that has no Instance here. That is only a note, since most nodes lack most devices. */
export async function checkConfigurations(
  configurations: readonly ConfigurationReport[],
  roots: Roots,
): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const { namespace, name, instances, udevDetails } of configurations) {
    if (instances.length > 0 || udevDetails === undefined) continue;
    const { explainUdev } = await import("../sources/handlers/udev.ts");
    const cause = [
      `the Configuration ${namespace}/${name} has no Instance here`,
      ...(await explainUdev(udevDetails, roots)),
    ];
    findings.push(note("no-instances", cause.join("; "), "correct its udevRules, if this node has such a device"));
  }
  return findings;
}
