import { open } from "node:fs/promises";
import { stat } from "../runtime/files.ts";

export function hasSystemd(): boolean {
  return stat("/run/systemd/system") !== undefined;
}

/** Gives what it printed, or throws with its complaint. */
export async function systemctl(...args: string[]): Promise<string> {
  const child = Bun.spawn(["systemctl", ...args], { stdout: "pipe", stderr: "pipe" });
  const [status, output, complaint] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  if (status !== 0) throw new Error(`systemctl ${args.join(" ")} failed:\n${complaint.trim()}`);
  return output.trim();
}

export function unitProperty(unit: string, property: string): Promise<string> {
  return systemctl("show", "--value", "-p", property, unit);
}

export async function isMeantToRun(unit: string): Promise<boolean> {
  return (
    (await unitProperty(unit, "ActiveState")) !== "inactive" ||
    (await unitProperty(unit, "UnitFileState")) === "enabled"
  );
}

/**
 * The last process to use a replaced executable waits, as it exits, while the kernel frees that file. Holding the file
 * open moves that wait out of the time in which the node has no devices.
 */
export async function launch(verb: "start" | "restart" | "try-restart", unit: string): Promise<void> {
  const running = await open(`/proc/${await unitProperty(unit, "MainPID")}/exe`).catch(() => undefined);
  await systemctl(verb, unit).finally(() => running?.close());
}
