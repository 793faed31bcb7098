import { open } from "node:fs/promises";
import { basename } from "node:path";
import handoverText from "../../systemd/handover.conf" with { type: "text" };
import { isRunning, readProc } from "../runtime/proc.ts";
import { put, remove, removeDropIn } from "./changes.ts";
import { REPAIR_SOCKET, SHIPPED_EXECUTABLE } from "./layout.ts";
import { startUnit, systemctl, unitProperty } from "./systemctl.ts";
import { readUnit, valuesOf } from "./unit-file.ts";

/** Drop-ins apply in name order, and this one has to come last. */
const DROP_IN = "zzz-devplugd-handover.conf";

/** The new agent failed before it took over, and the old one still serves. */
export class HandoverError extends Error {}

/**
 * Replaces a unit's running agent without a restart: the new process has loaded and scanned before the old one lets go.
 * Returns false, having changed nothing, if the unit runs no agent that can be replaced in this way.
 */
export async function handOver(unit: string): Promise<boolean> {
  const pid = await unitProperty(unit, "MainPID");
  const [program = ""] = readProc(`/proc/${pid}/cmdline`).split("\0");
  const isAgent = basename(program) === "devplugd" && (await unitProperty(unit, "ActiveState")) === "active";
  // Only root can write the PID file.
  const isRoot = /^Uid:\s+0\s/m.test(readProc(`/proc/${pid}/status`));
  const pidFile = `/run/devplugd/${unit}.pid`;
  const text = handoverDropIn(readUnit("/", unit, DROP_IN) ?? "", pidFile, readProc(`/proc/${pid}/environ`));
  if (!isAgent || !isRoot || !text) return false;

  const path = `/run/systemd/system/${unit}.d/${DROP_IN}`;
  // As in `startUnit`, the old process must not be the last to close its replaced executable.
  await using _executable = await open(`/proc/${pid}/exe`).catch(() => undefined);
  // A reload does not start the units that the new release wants. A vendor's unit may be without this one.
  await systemctl("start", REPAIR_SOCKET).catch(() => {});
  put(path, text);
  let hasFailed = false;
  try {
    await systemctl("daemon-reload");
    await systemctl("reload", unit).catch(() => {
      hasFailed = true;
    });
  } finally {
    remove(pidFile);
    removeDropIn(path);
    await systemctl("daemon-reload");
  }
  if (!hasFailed) return true;
  if (isRunning(Number(pid))) {
    throw new HandoverError(`the new agent did not become ready, so the old one serves on; see journalctl -u ${unit}`);
  }
  // The old agent has gone, but systemd may not follow the new one.
  await startUnit("restart", unit);
  return true;
}

/** The drop-in for a unit with this text. Undefined unless it starts the agent itself. */
export function handoverDropIn(unitText: string, pidFile: string, environment: string): string | undefined {
  const [command = "", ...others] = valuesOf(unitText, "ExecStart");
  const executable = /^(\/\S*\/devplugd) (?:run|as)(?:\s|$)/.exec(command)?.[1];
  if (!executable || others.length > 0) return undefined;
  // systemd tells only the main process about the watchdog.
  const watchdog = environment.split("\0").filter((entry) => /^WATCHDOG_USEC=\d+$/.test(entry));
  const steps = handoverText
    .replaceAll(SHIPPED_EXECUTABLE, executable)
    .replaceAll("PID_FILE", pidFile)
    .replace("COMMAND", () => command);
  return [
    steps,
    ...valuesOf(unitText, "ExecStartPost").map((line) => `ExecReload=${line}\n`),
    ...watchdog.map((entry) => `Environment=${entry}\n`),
  ].join("");
}
