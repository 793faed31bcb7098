import { createServer, type Http2Server, type Http2ServerRequest, type Http2Session } from "node:http2";
import type { Socket } from "node:net";
import { type ConnectRouter, createContextKey, createContextValues, type HandlerContext } from "@connectrpc/connect";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import { systemClock, within } from "../runtime/clock.ts";

/** Room for a request that names every device of the longest list twice, as a preferred allocation may. */
const MAX_REQUEST_BYTES = 8 * 1024 * 1024;
const MAX_CALLS_PER_CONNECTION = 100;
const HANG_UP_GRACE_MS = 200;

/** One client's connection. */
export interface Peer {
  /** Aborted when the connection closes, or the server wants this client's streams to end. */
  readonly dismissed: AbortSignal;
}

interface Connection extends Peer {
  readonly dismiss: () => void;
  readonly closed: Promise<void>;
}

const peerKey = createContextKey<Peer>({ dismissed: AbortSignal.abort() });

export function peerOf(context: HandlerContext): Peer {
  return context.values.get(peerKey);
}

/** Serves gRPC on the connections handed to `accept`. It owns no socket, so one can be replaced under open streams. */
export class GrpcServer {
  private readonly http2: Http2Server;
  private readonly connections = new Map<Http2Session, Connection>();

  constructor(routes: (router: ConnectRouter) => void) {
    const handle = connectNodeAdapter({
      routes,
      connect: false,
      grpcWeb: false,
      acceptCompression: [],
      readMaxBytes: MAX_REQUEST_BYTES,
      contextValues: (request) => {
        const session = (request as Http2ServerRequest).stream.session;
        return createContextValues().set(peerKey, (session && this.connections.get(session)) ?? peerKey.defaultValue);
      },
    });
    this.http2 = createServer({ settings: { maxConcurrentStreams: MAX_CALLS_PER_CONNECTION } }, (request, response) => {
      // Kubelet's plugin watcher sends a socket path as the authority, and Connect throws on what is no host name.
      Object.defineProperty(request, "authority", { value: "localhost" });
      try {
        handle(request, response);
      } catch {
        request.stream.destroy();
      }
    });
    this.http2.on("session", (session) => this.adopt(session));
  }

  accept(socket: Socket): void {
    this.http2.emit("connection", socket);
  }

  /** Ends the streams of the clients connected now, lets their other calls finish, and closes their connections. */
  async hangUp(): Promise<void> {
    await Promise.all(
      [...this.connections].map(([session, connection]) => {
        connection.dismiss();
        session.close();
        return within(systemClock, HANG_UP_GRACE_MS, connection.closed, () => session.destroy());
      }),
    );
  }

  private adopt(session: Http2Session): void {
    const dismissal = new AbortController();
    const closed = Promise.withResolvers<void>();
    this.connections.set(session, {
      dismissed: dismissal.signal,
      dismiss: () => dismissal.abort(),
      closed: closed.promise,
    });
    session.on("close", () => {
      this.connections.delete(session);
      dismissal.abort();
      closed.resolve();
    });
  }
}
