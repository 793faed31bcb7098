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
