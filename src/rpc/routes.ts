import type { IncomingHttpHeaders, OutgoingHttpHeaders, ServerHttp2Stream } from "node:http2";
import type { DescMessage, DescMethod, DescService, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { RpcError, SUCCESS, trailersOf } from "./status.ts";
import { CONTENT_TYPE, Deframer, decode, encode, pathOf } from "./wire.ts";

/** Room for a request that names every device of the longest list twice, as a preferred allocation may. */
const MAX_REQUEST_BYTES = 8 * 1024 * 1024;

/** One client's connection. */
export interface Peer {
  /** Aborted when the connection closes, or the server wants this client's streams to end. */
  readonly dismissed: AbortSignal;
}

type Unary<Input extends DescMessage, Output extends DescMessage> = (
  request: MessageShape<Input>,
  peer: Peer,
) => MessageInitShape<Output> | Promise<MessageInitShape<Output>>;

/** It is resumed once a reply has been written. `ended` aborts when the call closes or the peer is dismissed. */
type Streaming<Input extends DescMessage, Output extends DescMessage> = (
  request: MessageShape<Input>,
  peer: Peer,
  ended: AbortSignal,
) => AsyncIterable<MessageInitShape<Output>>;

/** A method that is left out answers `Unimplemented`. */
type Handlers<Service extends DescService> = {
  [Name in keyof Service["method"]]?: Service["method"][Name]["methodKind"] extends "unary"
    ? Unary<Service["method"][Name]["input"], Service["method"][Name]["output"]>
    : Streaming<Service["method"][Name]["input"], Service["method"][Name]["output"]>;
};

type Route = (request: Buffer, peer: Peer, reply: Reply) => Promise<void>;

/** By HTTP path. Those of several services are joined by spreading. */
export type Routes = Readonly<Record<string, Route | undefined>>;

export function routesOf<Service extends DescService>(service: Service, handlers: Handlers<Service>): Routes {
  const routes: Record<string, Route> = {};
  for (const method of service.methods) {
    const handler: unknown = handlers[method.localName];
    if (!handler) continue;
    routes[pathOf(method)] =
      method.methodKind === "unary"
        ? unaryRoute(method, handler as Unary<DescMessage, DescMessage>)
        : streamingRoute(method, handler as Streaming<DescMessage, DescMessage>);
  }
  return routes;
}

/** Answers one call. Whatever is wrong with it, or with its handler, ends that call alone. */
export function answerCall(routes: Routes, stream: ServerHttp2Stream, headers: IncomingHttpHeaders, peer: Peer): void {
  stream.on("error", () => {});
  const reply = new Reply(stream);
  const { ":path": path = "", "content-type": type = "", "grpc-encoding": encoding = "identity" } = headers;
  const route = Object.hasOwn(routes, path) ? routes[path] : undefined;
  if (!/^application\/grpc(\+proto)?(;|$)/.test(type)) reply.refuse({ ":status": 415 });
  else if (!route) reply.fail(new RpcError("Unimplemented", "there is no such method"));
  else if (encoding !== "identity") reply.fail(new RpcError("Unimplemented", "compression is not supported"));
  else {
    readRequest(stream)
      .then((request) => route(request, peer, reply))
      .catch((error: unknown) => reply.fail(error));
  }
}

function unaryRoute({ input, output }: DescMethod, handler: Unary<DescMessage, DescMessage>): Route {
  return async (request, peer, reply) =>
    reply.end(SUCCESS, encode(output, await handler(decode(input, request), peer)));
}

function streamingRoute({ input, output }: DescMethod, handler: Streaming<DescMessage, DescMessage>): Route {
  return async (request, peer, reply) => {
    for await (const message of handler(decode(input, request), peer, reply.endsWith(peer.dismissed))) {
      await reply.write(encode(output, message));
    }
    reply.end(SUCCESS);
  };
}

function readRequest(stream: ServerHttp2Stream): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const deframer = new Deframer(MAX_REQUEST_BYTES);
    let request: Buffer | undefined;
    stream.on("data", function take(chunk: Buffer) {
      try {
        for (const message of deframer.push(chunk)) {
          if (request) throw new RpcError("Unimplemented", "the call has more than one request");
          request = message;
        }
      } catch (error) {
        stream.off("data", take);
        reject(error);
      }
    });
    stream.on("end", () => {
      if (deframer.isMidMessage) reject(new RpcError("Internal", "the request is cut short"));
      else if (request) resolve(request);
      else reject(new RpcError("Unimplemented", "the call has no request"));
    });
  });
}

/** The sending half of a call. The client may go at any moment, and what is sent after that is dropped. */
class Reply {
  constructor(private readonly stream: ServerHttp2Stream) {}

  /** A signal that aborts with the one given, or when the call closes. */
  endsWith(signal: AbortSignal): AbortSignal {
    if (signal.aborted || this.isGone) return AbortSignal.abort();
    const ending = new AbortController();
    const end = (): void => {
      signal.removeEventListener("abort", end);
      ending.abort();
    };
    signal.addEventListener("abort", end);
    this.stream.on("close", end);
    return ending.signal;
  }

  write(frame: Buffer): Promise<void> {
    return new Promise((resolve, reject) => {
      this.begin();
      this.stream.write(frame, (error) => (error ? reject(error) : resolve()));
    });
  }

  end(trailers: OutgoingHttpHeaders, lastFrame?: Buffer): void {
    if (this.isGone) return;
    this.begin();
    this.stream.once("wantTrailers", () => this.isGone || this.stream.sendTrailers(trailers));
    this.stream.end(lastFrame);
  }

  fail(error: unknown): void {
    if (this.stream.headersSent) this.end(trailersOf(error));
    else this.refuse({ ":status": 200, "content-type": CONTENT_TYPE, ...trailersOf(error) });
  }

  /** Answers with headers alone, and throws away the rest of the request. */
  refuse(headers: OutgoingHttpHeaders): void {
    if (this.isGone) return;
    this.stream.respond(headers, { endStream: true });
    this.stream.resume();
  }

  private get isGone(): boolean {
    return this.stream.destroyed || this.stream.closed;
  }

  private begin(): void {
    if (this.stream.headersSent) return;
    this.stream.respond({ ":status": 200, "content-type": CONTENT_TYPE }, { waitForTrailers: true });
  }
}
