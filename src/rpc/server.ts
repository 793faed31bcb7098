import { createServer, type Http2Server, type Http2ServerRequest, type Http2Session } from "node:http2";
import type { Socket } from "node:net";
import {
  Code,
  ConnectError,
  type ConnectRouter,
  createContextKey,
  createContextValues,
  type HandlerContext,
  type Interceptor,
} from "@connectrpc/connect";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import { systemClock, within } from "../runtime/clock.ts";

/** Room for a request that names every device of the longest list twice, as a preferred allocation may. */
const MAX_REQUEST_BYTES = 8 * 1024 * 1024;
const MAX_CALLS_PER_CONNECTION = 100;
/** Clients drop a whole connection over headers that are too long, and an escaped character takes up to nine bytes. */
const MAX_ERROR_LENGTH = 800;
const HANG_UP_GRACE_MS = 200;

const connectionKey = createContextKey(AbortSignal.abort());

/** Identifies the call's connection, and aborts when that closes or the server hangs up. */
export function connectionSignal(context: HandlerContext): AbortSignal {
  return context.values.get(connectionKey);
}

/** Aborts when a streaming handler must return: its call has ended, or the server hangs up. */
export function streamSignal(context: HandlerContext): AbortSignal {
  return AbortSignal.any([context.signal, connectionSignal(context)]);
}

/** Serves gRPC on the connections handed to `accept`. It owns no socket, so one can be replaced under open streams. */
export class GrpcServer {
  private readonly http2: Http2Server;
  private readonly connections = new Map<Http2Session, AbortController>();

  constructor(routes: (router: ConnectRouter) => void) {
    const handle = connectNodeAdapter({
      routes,
      connect: false,
      grpcWeb: false,
      acceptCompression: [],
      readMaxBytes: MAX_REQUEST_BYTES,
      interceptors: [sendErrorMessages],
      fallback(_, response) {
        response.writeHead(200, { "content-type": "application/grpc", "grpc-status": Code.Unimplemented });
        response.end();
      },
      contextValues: (request) => {
        const { session } = (request as Http2ServerRequest).stream;
        const connection = session && this.connections.get(session);
        return createContextValues().set(connectionKey, connection?.signal ?? connectionKey.defaultValue);
      },
    });
    this.http2 = createServer({ settings: { maxConcurrentStreams: MAX_CALLS_PER_CONNECTION } }, (request, response) => {
      // Kubelet's plugin watcher sends a socket path as the authority, and Connect throws unless it is a host name.
      Object.defineProperty(request, "authority", { value: "localhost" });
      try {
        handle(request, response);
      } catch {
        // Connect also throws on a header that the Fetch standard forbids, which must not end the agent.
        request.stream.destroy();
      }
    });
  }

  accept(socket: Socket): void {
    // The session is created during `emit`, and does not expose its real socket.
    this.http2.once("session", (session) => this.track(session, socket));
    this.http2.emit("connection", socket);
  }

  /** Ends the streams of the clients connected now, lets their other calls finish, and closes their connections. */
  async hangUp(): Promise<void> {
    await Promise.all(
      [...this.connections].map(([session, connection]) => {
        const closed = new Promise<void>((resolve) => session.once("close", resolve));
        connection.abort();
        session.close();
        return within(systemClock, HANG_UP_GRACE_MS, closed, () => session.destroy());
      }),
    );
  }

  private track(session: Http2Session, socket: Socket): void {
    const connection = new AbortController();
    this.connections.set(session, connection);
    session.on("close", () => {
      this.connections.delete(session);
      connection.abort();
      // The socket stays open until all is written, which is for ever if the client has stopped reading.
      if (!socket.destroyed) setTimeout(() => socket.destroy(), HANG_UP_GRACE_MS).unref();
    });
  }
}

/** Sends a unary handler's own error message, which kubelet shows on the pod. Connect would send "internal error". */
const sendErrorMessages: Interceptor = (next) => (request) =>
  next(request).catch((error: unknown) => {
    const { rawMessage, code } = ConnectError.from(error);
    throw new ConnectError(rawMessage.slice(0, MAX_ERROR_LENGTH).toWellFormed(), code);
  });
