import { createServer, type Server } from "node:net";
import type { Cancel, Clock } from "./clock.ts";
import { cannot, InputError } from "./errors.ts";
import type { Problems } from "./problems.ts";

/** The abstract socket that shows that a process is ready. It needs no directory that can be written. */
export function readySocketOf(pid: number): string {
  return `\0devplugd-ready-${pid}`;
}

/** The unit's main process, in a command that systemd runs beside it. */
export function mainPid(): number {
  const pid = Number(process.env.MAINPID);
  if (!(pid > 0)) throw new InputError("MAINPID is not set: only a unit runs this command.");
  return pid;
}

/** Talks to the service manager, if there is one. */
export class ServiceManager {
  private cancelPing?: Cancel;
  private readySocket?: Server;

  constructor(
    private readonly clock: Clock,
    private readonly problems: Problems,
  ) {}

  async ready(): Promise<void> {
    // Set for a successor in a handover, and by the drop-in for an old systemd, which can lose the message.
    if (!process.env.DEVPLUGD_READY_SOCKET) return this.notify("READY=1");
    this.readySocket = createServer((socket) => socket.destroy())
      .on("error", (error) => this.problems.set("systemd", undefined, [cannot("report readiness", error).message]))
      .listen(readySocketOf(process.pid))
      .unref();
  }

  /** Pings from the event loop that serves kubelet, so that a hang there is what the watchdog sees. */
  feedWatchdog(pingNow = false): void {
    const limitMs = Number(process.env.WATCHDOG_USEC) / 1000;
    if (!(limitMs > 0)) return;
    if (pingNow) void this.notify("WATCHDOG=1");
    this.cancelPing = this.clock.after(limitMs / 2, () => this.feedWatchdog(true));
  }

  close(): void {
    this.cancelPing?.();
    this.readySocket?.close();
  }

  private async notify(message: string): Promise<void> {
    const address = process.env.NOTIFY_SOCKET;
    if (!address) return;
    try {
      await send(address, message);
      this.problems.set("systemd", undefined, []);
    } catch (error) {
      this.problems.set("systemd", undefined, [cannot("run systemd-notify", error).message]);
    }
  }
}

/** Starting `systemd-notify` costs more than all else that an idle agent does, so it is only for a host that denies FFI. */
async function send(address: string, message: string): Promise<void> {
  try {
    (await import("./syscalls.ts")).sendDatagram(address, message);
  } catch {
    const status = await Bun.spawn(["systemd-notify", message], { stdout: "ignore", stderr: "ignore" }).exited;
    if (status !== 0) throw new Error(`it exited with status ${status}`);
  }
}
