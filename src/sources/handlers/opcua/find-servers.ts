import { connect, type Socket } from "node:net";
import { type Clock, within } from "../../../runtime/clock.ts";
import { hostOf } from "../hosts.ts";
import { hello, onChannel, opening, readMessages } from "./framing.ts";
import {
  type Application,
  closeChannelRequest,
  findServersRequest,
  openChannelRequest,
  readFindServersResponse,
  readOpenChannelResponse,
} from "./services.ts";

/** The deadline for the whole exchange, including the DNS lookup. */
const LIMIT_MS = 5000;

/** Calls FindServers, which every server must answer without a session and without security. */
export async function findServers(discoveryUrl: string, clock: Clock, signal: AbortSignal): Promise<Application[]> {
  const url = new URL(discoveryUrl);
  const socket = connect({ host: hostOf(url), port: Number(url.port) });
  const abort = (): void => void socket.destroy();
  signal.addEventListener("abort", abort);
  try {
    return await within(clock, LIMIT_MS, requestServers(socket, discoveryUrl), () => {
      throw new Error(`no reply within ${LIMIT_MS / 1000} s`);
    });
  } finally {
    signal.removeEventListener("abort", abort);
    socket.destroy();
  }
}

async function requestServers(socket: Socket, url: string): Promise<Application[]> {
  const messages = readMessages(socket);
  const exchange = async (request: Buffer, expected: string): Promise<Buffer> => {
    socket.write(request);
    const { value: reply } = await messages.next();
    if (!reply) throw new Error("it closed the connection");
    if (reply.type !== expected) throw new Error(`it sent ${reply.type} in place of ${expected}`);
    return reply.body;
  };
  await exchange(hello(url), "ACK");
  const channel = readOpenChannelResponse(await exchange(opening(openChannelRequest()), "OPN"));
  const found = readFindServersResponse(await exchange(onChannel("MSG", channel, 2, findServersRequest(url)), "MSG"));
  // A small controller has few channels, and keeps an abandoned one until it expires.
  await new Promise((written) => socket.write(onChannel("CLO", channel, 3, closeChannelRequest()), written));
  return found;
}
