import { connect } from "node:http2";
import type { DescMessage, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { cannot } from "../runtime/errors.ts";
import { type Address, dial } from "../runtime/unix-socket.ts";
import { type CallOptions, connectionLost, exchange, type Method } from "./exchange.ts";
import { RpcError } from "./status.ts";
import { decode } from "./wire.ts";

/** One gRPC connection to one process. It never redials, so every call reaches the process that first answered. */
export interface Channel {
  call<Input extends DescMessage, Output extends DescMessage>(
    method: Method<"unary", Input, Output>,
    request: MessageInitShape<Input>,
    options?: CallOptions,
  ): Promise<MessageShape<Output>>;
  /**
   * Nothing is read ahead of the consumer, so flow control holds back a server that floods.
   * Replies come undecoded, so that the consumer can refuse one that would take long to decode.
   */
  stream<Input extends DescMessage>(
    method: Method<"server_streaming", Input, DescMessage>,
    request: MessageInitShape<Input>,
    options?: CallOptions,
  ): AsyncIterable<Uint8Array>;
  /** Resolves when either side has closed. */
  readonly closed: Promise<void>;
  /** Resolves when the peer has answered, and rejects if the channel closes first. */
  ping(): Promise<void>;
  close(): void;
}

/** The signal closes the channel, also while it is being opened. */
export async function openChannel(address: Address, signal?: AbortSignal): Promise<Channel> {
  const socket = await dial(address, signal).catch((error: unknown) => {
    throw cannot(`connect to ${typeof address === "string" ? address : `${address.host} port ${address.port}`}`, error);
  });
  const session = connect("http://localhost", { createConnection: () => socket });
  const closed = Promise.withResolvers<void>();
  let failPing: ((error: Error) => void) | undefined;
  const close = (): void => {
    failPing?.(connectionLost());
    session.destroy();
    socket.destroy();
    closed.resolve();
  };
  for (const event of ["error", "goaway", "close"]) session.on(event, close);
  signal?.addEventListener("abort", close);

  return {
    closed: closed.promise,
    close,
    stream: (method, request, options) => exchange(session, method, request, options),
    async call(method, request, options) {
      let only: MessageShape<typeof method.output> | undefined;
      for await (const reply of exchange(session, method, request, options)) {
        if (only) throw new RpcError("Unimplemented", "the call has more than one reply");
        only = decode<typeof method.output>(method.output, reply);
      }
      if (!only) throw new RpcError("Unimplemented", "the call has no reply");
      return only;
    },
    ping: () =>
      new Promise((resolve, reject) => {
        failPing = reject;
        session.ping((error) => (error ? close() : resolve()));
      }),
  };
}
