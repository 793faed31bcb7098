import { connect } from "node:http2";
import type { Transport } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { cannot } from "../runtime/errors.ts";
import { dial } from "../runtime/unix-socket.ts";

const AUTHORITY = "http://localhost";

export interface Channel {
  readonly transport: Transport;
  /** Resolves when either side has closed. */
  readonly closed: Promise<void>;
  close(): void;
}

/** One gRPC connection to one process. It never redials, so every call reaches the process that first answered. */
export async function openChannel(socketPath: string): Promise<Channel> {
  const socket = await dial(socketPath).catch((error: unknown) => {
    throw cannot(`connect to ${socketPath}`, error);
  });
  const session = connect(AUTHORITY, { createConnection: () => socket });
  const closed = Promise.withResolvers<void>();
  const close = (): void => {
    session.destroy();
    socket.destroy();
    closed.resolve();
  };
  for (const event of ["error", "goaway", "close"]) session.on(event, close);

  const transport = createGrpcTransport({
    baseUrl: AUTHORITY,
    acceptCompression: [],
    sessionManager: {
      authority: AUTHORITY,
      request: async (method, path, headers, options) =>
        session.request({ ...headers, ":method": method, ":path": path }, options),
      notifyResponseByteRead() {},
    },
  });
  return { transport, closed: closed.promise, close };
}
