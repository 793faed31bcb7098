import { cannot } from "../../runtime/errors.ts";
import type { Gpu, Xid } from "./gpu.ts";
import { KernelLog } from "./kernel-log.ts";
import type { XidHistory } from "./xid-history.ts";

/** Hands on each XID of the kernel log once, also across restarts: the history keeps the position in the log. */
export class LoggedXids {
  /** Why the last read failed. */
  error?: string;
  private log?: KernelLog;

  constructor(
    private readonly path: string,
    private readonly history: XidHistory,
  ) {}

  /** `record` says whether an XID counts. Returns whether any has. */
  read(boot: string, gpus: readonly Gpu[], record: (xid: Xid) => boolean): boolean {
    const { history } = this;
    try {
      const isOpening = !this.log;
      this.log ??= new KernelLog(this.path);
      const xids = this.log.read();
      const position = history.kernelLog;
      const saved = position?.boot === boot ? position.sequence : undefined;
      // Without a saved position for this boot, skips the existing log: its errors may have been fixed long ago.
      const after = saved ?? (isOpening ? this.log.sequence : -1);
      const counted = xids.filter(({ sequence, pciSlot, isAllClear, ...xid }) => {
        const gpu = gpus.find(({ pciAddress }) => pciAddress.startsWith(pciSlot))?.uuid;
        if (sequence <= after || !gpu) return false;
        if (isAllClear) history.clear(gpu, xid.xid);
        return isAllClear || record({ ...xid, gpu });
      });
      if (saved === undefined || counted.length > 0) history.kernelLog = { boot, sequence: this.log.sequence };
      this.error = undefined;
      return counted.length > 0;
    } catch (error) {
      this.error = cannot(`read XIDs from ${this.path}`, error).message;
      return false;
    }
  }

  close(): void {
    this.log?.close();
  }
}
