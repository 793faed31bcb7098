import { createServer, type Http2Server, type ServerHttp2Session } from "node:http2";
import type { Socket } from "node:net";
import { systemClock, within } from "../runtime/clock.ts";
import { answerCall, type Routes } from "./routes.ts";

const MAX_CALLS_PER_CONNECTION = 100;
const HANG_UP_GRACE_MS = 200;

/** Serves gRPC on the connections handed to `accept`. It owns no socket, so one can be replaced under open streams. */
export class GrpcServer {
  private readonly http2: Http2Server;
  private readonly dismissals = new Map<ServerHttp2Session, AbortController>();

  constructor(private readonly routes: Routes) {
    this.http2 = createServer({ settings: { maxConcurrentStreams: MAX_CALLS_PER_CONNECTION } });
  }

  accept(socket: Socket): void {
    // The session is made during `emit`, and does not give its socket back.
    this.http2.once("session", (session) => this.adopt(session, socket));
    this.http2.emit("connection", socket);
  }

  /** Ends the streams of the clients connected now, lets their other calls finish, and closes their connections. */
  async hangUp(): Promise<void> {
    await Promise.all(
      [...this.dismissals].map(([session, dismissal]) => {
        const closed = new Promise<void>((resolve) => session.once("close", resolve));
        dismissal.abort();
        session.close();
        return within(systemClock, HANG_UP_GRACE_MS, closed, () => session.destroy());
      }),
    );
  }

  private adopt(session: ServerHttp2Session, socket: Socket): void {
    const dismissal = new AbortController();
    const peer = { dismissed: dismissal.signal };
    this.dismissals.set(session, dismissal);
    session.on("stream", (stream, headers) => answerCall(this.routes, stream, headers, peer));
    session.on("close", () => {
      this.dismissals.delete(session);
      dismissal.abort();
      // The socket waits until all is written, which is for ever if the client has stopped reading.
      if (!socket.destroyed) setTimeout(() => socket.destroy(), HANG_UP_GRACE_MS).unref();
    });
  }
}
