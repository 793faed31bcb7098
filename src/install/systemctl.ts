import { open } from "node:fs/promises";
import { stat } from "../runtime/files.ts";

export function hasSystemd(): boolean {
  return stat("/run/systemd/system") !== undefined;
}

/** Returns stdout, or throws with stderr. */
export async function systemctl(...args: string[]): Promise<string> {
  const child = Bun.spawn(["systemctl", ...args], { stdout: "pipe", stderr: "pipe" });
  const [status, stdout, stderr] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  if (status !== 0) throw new Error(`systemctl ${args.join(" ")} failed:\n${stderr.trim()}`);
  return stdout.trim();
}

export async function unitProperty(unit: string, property: string): Promise<string> {
  // There is no --value before systemd 230.
  return (await systemctl("show", "-p", property, unit)).slice(`${property}=`.length);
}

/** The config file that the unit's environment names, if it names one. */
export async function configPathOf(unit: string): Promise<string | undefined> {
  return /(?:^| )DEVPLUGD_CONFIG=(\S+)/.exec(await unitProperty(unit, "Environment"))?.[1];
}

export async function isActiveOrEnabled(unit: string): Promise<boolean> {
  return (
    (await unitProperty(unit, "ActiveState")) !== "inactive" ||
    (await unitProperty(unit, "UnitFileState")) === "enabled"
  );
}

/** Whether the unit neither runs nor has a start queued. */
export async function isStopped(unit: string): Promise<boolean> {
  const properties = await systemctl("show", "-p", "ActiveState", "-p", "Job", unit);
  return /^ActiveState=(inactive|failed)$/m.test(properties) && !/^Job=[1-9]/m.test(properties);
}

/**
 * Starts or restarts a unit, holding its running executable open meanwhile. Otherwise, after an upgrade, the old
 * process would wait at exit while the kernel frees the replaced file, and the node would be without devices for
 * longer.
 */
export async function startUnit(verb: "start" | "restart" | "try-restart", unit: string): Promise<void> {
  const running = await open(`/proc/${await unitProperty(unit, "MainPID")}/exe`).catch(() => undefined);
  await systemctl(verb, unit).finally(() => running?.close());
}
