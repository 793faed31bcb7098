import { createSocket, type Socket } from "node:dgram";
import { once } from "node:events";
import { isIPv6 } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import { type Clock, sleep } from "../../../runtime/clock.ts";
import { cannot, messageOf } from "../../../runtime/errors.ts";
import { type ProbeMatch, type ProbeType, parseProbeMatches, probeMessage } from "./probe-messages.ts";
import type { Target } from "./targets.ts";

/** Large, since all cameras answer at the same time. The kernel grants up to net.core.rmem_max of this. */
const RECEIVE_BUFFER_BYTES = 4 * 1024 * 1024;
const MAX_BYTES = 8 * 1024 * 1024;
const MAX_BYTES_PER_SENDER = 256 * 1024;
/** Each datagram counts as at least this size, so that the byte limits also bound their number. */
const MIN_DATAGRAM_BYTES = 1024;

export interface Answer extends ProbeMatch {
  /** The address that the datagram came from. */
  readonly sender: string;
}

export interface ProbeResult {
  readonly answers: readonly Answer[];
  readonly warnings: readonly string[];
  /** False if no probe could be sent. The lack of answers then proves nothing. */
  readonly sent: boolean;
}

/** Probes every target and listens for `timeoutMs`. */
export async function probe(
  targets: readonly Target[],
  timeoutMs: number,
  clock: Clock,
  signal: AbortSignal,
  allDevices = false,
): Promise<ProbeResult> {
  // A device answers a probe only if it has every type in it, so each type takes a probe of its own.
  const types: ProbeType[] = allDevices ? ["dn:NetworkVideoTransmitter", "tds:Device"] : ["dn:NetworkVideoTransmitter"];
  const sendAll = (socket: Socket, target: Target): Promise<unknown> =>
    Promise.all(types.map((type) => send(socket, target, type)));
  const buffer = new AnswerBuffer();
  const failures: string[] = [];
  const listen = async (target: Target): Promise<void> => {
    const socket = createSocket(isIPv6(target.address) ? "udp6" : "udp4");
    // A closed port causes a socket error, which only means that no camera is there.
    socket.on("error", () => {});
    socket.on("message", (datagram, { address }) => buffer.add(address, datagram));
    try {
      await bind(socket, target);
      await sendAll(socket, target);
      // Send again in case of loss, early enough for a camera that waits the allowed 500 ms to answer.
      await sleep(clock, timeoutMs / 4, signal);
      if (signal.aborted) return;
      await sendAll(socket, target).catch(() => {});
      await sleep(clock, timeoutMs * (3 / 4), signal);
    } catch (error) {
      failures.push(cannot(`probe ${target.label}`, error).message);
    } finally {
      socket.close();
    }
  };
  await Promise.all(targets.map(listen));
  signal.throwIfAborted();
  const answers = await buffer.read();
  return { answers, warnings: [...failures, ...buffer.warnings], sent: failures.length < targets.length };
}

async function bind(socket: Socket, { from }: Target): Promise<void> {
  const listening = once(socket, "listening");
  socket.bind({ port: 0, address: from });
  await listening;
  socket.setRecvBufferSize(RECEIVE_BUFFER_BYTES);
  if (from) socket.setMulticastInterface(from);
}

/** Each probe has an ID of its own: a camera ignores a repeated one, even if its first answer was lost. */
function send(socket: Socket, { address, port }: Target, type: ProbeType): Promise<void> {
  return new Promise((resolve, reject) =>
    socket.send(probeMessage(type), port, address, (error) => (error ? reject(error) : resolve())),
  );
}

/** Stores datagrams and parses them afterwards. Parsing on arrival would let the kernel's buffer overflow. */
class AnswerBuffer {
  readonly warnings = new Set<string>();
  private readonly datagrams: { sender: string; datagram: Uint8Array }[] = [];
  private readonly bytesBySender = new Map<string, number>();
  private bytes = 0;

  add(sender: string, datagram: Uint8Array): void {
    const size = Math.max(datagram.length, MIN_DATAGRAM_BYTES);
    const fromSender = (this.bytesBySender.get(sender) ?? 0) + size;
    if (this.bytes + size > MAX_BYTES) {
      this.warnings.add(`the answers to the probe exceed ${MAX_BYTES / 1024 / 1024} MiB; the rest are ignored`);
    } else if (fromSender > MAX_BYTES_PER_SENDER) {
      this.warnings.add(`${sender} floods the probe with answers; the rest are ignored`);
    } else {
      this.bytes += size;
      this.bytesBySender.set(sender, fromSender);
      this.datagrams.push({ sender, datagram });
    }
  }

  /** One answer for each camera and sender. */
  async read(): Promise<Answer[]> {
    const answers = new Map<string, Answer>();
    for (const { sender, datagram } of this.datagrams) {
      try {
        for (const match of parseProbeMatches(datagram)) answers.set(`${sender} ${match.uuid}`, { ...match, sender });
      } catch (error) {
        this.warnings.add(`${sender} answered the probe, but ${messageOf(error)}`);
      }
      // Kubelet's calls must not wait behind a few hundred of these.
      await nextTurn();
    }
    return [...answers.values()];
  }
}
