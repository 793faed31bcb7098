import { connect } from "node:http2";
import type { Transport } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { cannot } from "../runtime/errors.ts";
import { type Address, dial } from "../runtime/unix-socket.ts";

const AUTHORITY = "http://localhost";

export interface ChannelOptions {
  /** Closes the channel, also while it is being opened. */
  readonly signal?: AbortSignal;
  readonly readMaxBytes?: number;
}

export interface Channel {
  readonly transport: Transport;
  /** Resolves when either side has closed. */
  readonly closed: Promise<void>;
  /** Resolves when the peer has answered, and rejects if the channel closes first. */
  ping(): Promise<void>;
  close(): void;
}

/** One gRPC connection to one process. It never redials, so every call reaches the process that first answered. */
export async function openChannel(address: Address, { signal, readMaxBytes }: ChannelOptions = {}): Promise<Channel> {
  const socket = await dial(address, signal).catch((error: unknown) => {
    throw cannot(`connect to ${typeof address === "string" ? address : `${address.host} port ${address.port}`}`, error);
  });
  const session = connect(AUTHORITY, { createConnection: () => socket });
  const closed = Promise.withResolvers<void>();
  let failPing: ((error: Error) => void) | undefined;
  const close = (): void => {
    failPing?.(new Error("the connection was lost"));
    session.destroy();
    socket.destroy();
    closed.resolve();
  };
  for (const event of ["error", "goaway", "close"]) session.on(event, close);
  signal?.addEventListener("abort", close);
  const ping = (): Promise<void> =>
    new Promise((resolve, reject) => {
      failPing = reject;
      session.ping((error) => (error ? close() : resolve()));
    });

  const transport = createGrpcTransport({
    baseUrl: AUTHORITY,
    acceptCompression: [],
    readMaxBytes,
    sessionManager: {
      authority: AUTHORITY,
      request: async (method, path, headers, options) =>
        session.request({ ...headers, ":method": method, ":path": path }, options),
      notifyResponseByteRead() {},
    },
  });
  return { transport, closed: closed.promise, ping, close };
}
