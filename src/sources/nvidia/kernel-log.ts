import { closeSync, constants, openSync, readSync } from "node:fs";
import { errorCode } from "../../runtime/errors.ts";
import { RECOVERY_ACTION_XID, type Xid } from "./gpu.ts";

const RECORD = /^(\d+),(\d+),[^;]*;(.*)$/;
/** Lower priorities are the kernel's facility. User space can write to /dev/kmsg too, but never with those. */
const FIRST_USER_PRIORITY = 8;
const XID = /^NVRM: Xid \((?:PCI:)?([\da-f]{4,8}:[\da-f]{2}:[\da-f]{2})([^)]*)\): (\d{1,9})\b/i;
const MIG_DEVICE = /GPU-I:(\d+) GPU-CI:(\d+)/;

export interface LoggedXid extends Omit<Xid, "gpu"> {
  readonly sequence: number;
  /** A PCI address without its function. */
  readonly pciSlot: string;
  /** Set for an XID 154 that says that the GPU needs no recovery action any longer. */
  readonly isAllClear?: boolean;
}

/** Reads XIDs from /dev/kmsg without ever blocking. */
export class KernelLog {
  /** The sequence number of the newest record read. */
  sequence = -1;
  private readonly descriptor: number;
  private readonly buffer = Buffer.alloc(8192);
  private unfinished = "";

  constructor(path: string) {
    this.descriptor = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  }

  /** Returns the XIDs logged since the last call. The first call reads the whole ring buffer. */
  read(): LoggedXid[] {
    const xids: LoggedXid[] = [];
    for (let text = this.next(); text; text = this.next()) {
      const lines = (this.unfinished + text).split("\n");
      this.unfinished = lines.pop()?.slice(0, this.buffer.length) ?? "";
      for (const line of lines) {
        const [, priority, sequence, message] = RECORD.exec(line) ?? [];
        if (message === undefined) continue;
        this.sequence = Number(sequence);
        if (Number(priority) >= FIRST_USER_PRIORITY) continue;
        // Loading the driver anew clears its errors.
        if (message.startsWith("NVRM: loading NVIDIA")) xids.length = 0;
        const [, pciSlot, place = "", xid] = XID.exec(message) ?? [];
        if (!pciSlot) continue;
        const mig = MIG_DEVICE.exec(place);
        const isAllClear = Number(xid) === RECOVERY_ACTION_XID && /\bto 0x0 \(None\)/.test(message);
        xids.push({
          sequence: this.sequence,
          pciSlot: pciSlot.toLowerCase(),
          xid: Number(xid),
          ...(mig && { gpuInstance: Number(mig[1]), computeInstance: Number(mig[2]) }),
          ...(isAllClear && { isAllClear }),
        });
      }
    }
    return xids;
  }

  close(): void {
    closeSync(this.descriptor);
  }

  private next(): string {
    try {
      return this.buffer.toString("latin1", 0, readSync(this.descriptor, this.buffer));
    } catch (error) {
      // EPIPE means that unread records were overwritten. The next read continues at the oldest one left.
      if (errorCode(error) === "EPIPE") return this.next();
      if (errorCode(error) === "EAGAIN") return "";
      throw error;
    }
  }
}
