import type { Socket } from "node:net";
import { type Cancel, type Clock, within } from "../runtime/clock.ts";
import { cannot } from "../runtime/errors.ts";
import { Semaphore } from "../runtime/semaphore.ts";
import { dial } from "../runtime/unix-socket.ts";
import type { FenceRequest, RepairReply, RepairRequest } from "./protocol.ts";

const REPLY_LIMIT_MS = 30_000;
/** The helper lives as long as its connection. A device often returns within this time, and then finds it running. */
const LINGER_MS = 10_000;

/** Asks the repair helper, which systemd starts for each connection. */
export class HelperClient {
  private readonly mutex = new Semaphore(1);
  private socket?: Socket;
  private cancelHangUp?: Cancel;

  constructor(
    private readonly path: string,
    private readonly clock: Clock,
  ) {}

  /** Never rejects. */
  ask(request: RepairRequest | FenceRequest): Promise<RepairReply> {
    return this.mutex.run(async () => {
      this.cancelHangUp?.();
      try {
        const reply = await within(this.clock, REPLY_LIMIT_MS, this.exchange(request), () => {
          throw new Error(`no reply in ${REPLY_LIMIT_MS / 1000} s`);
        });
        this.cancelHangUp = this.clock.after(LINGER_MS, () => this.close());
        return reply;
      } catch (error) {
        this.close();
        return { isFenced: false, error: cannot("ask devplugd-repair.socket", error).message };
      }
    });
  }

  close(): void {
    this.cancelHangUp?.();
    this.socket?.destroy();
    this.socket = undefined;
  }

  private async exchange(request: RepairRequest | FenceRequest): Promise<RepairReply> {
    if (!this.socket?.writable) this.socket = (await dial(this.path)).on("error", () => {}).setEncoding("utf8");
    const { socket } = this;
    const { promise, resolve, reject } = Promise.withResolvers<string>();
    let received = "";
    const onData = (text: string): void => {
      received += text;
      if (received.endsWith("\n")) resolve(received);
    };
    const onClose = (): void => reject(new Error("the helper hung up; see journalctl -u 'devplugd-repair@*'"));
    socket
      .on("data", onData)
      .on("close", onClose)
      .write(`${JSON.stringify(request)}\n`);
    return JSON.parse(await promise.finally(() => socket.off("data", onData).off("close", onClose)));
  }
}
