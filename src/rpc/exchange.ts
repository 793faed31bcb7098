import { type ClientHttp2Session, constants, type IncomingHttpHeaders } from "node:http2";
import type { DescMessage, DescMethod, MessageInitShape } from "@bufbuild/protobuf";
import { messageOf } from "../runtime/errors.ts";
import { failureIn, RpcError } from "./status.ts";
import { CONTENT_TYPE, Deframer, encode, pathOf } from "./wire.ts";

/** What kubelet's own clients of the pod-resources API allow. */
const MAX_REPLY_BYTES = 16 * 1024 * 1024;

export type Method<Kind, Input, Output> = DescMethod & { methodKind: Kind; input: Input; output: Output };

export interface CallOptions {
  readonly signal?: AbortSignal;
  readonly timeoutMs?: number;
  readonly maxReplyBytes?: number;
}

/** The client's side of one call: sends the request, yields each reply's bytes, and throws unless the status is OK. */
export async function* exchange<Input extends DescMessage>(
  session: ClientHttp2Session,
  method: Method<string, Input, DescMessage>,
  request: MessageInitShape<Input>,
  { signal, timeoutMs, maxReplyBytes = MAX_REPLY_BYTES }: CallOptions = {},
): AsyncGenerator<Uint8Array> {
  signal?.throwIfAborted();
  if (session.destroyed) throw connectionLost();
  const frame = encode<Input>(method.input, request);
  const stream = session.request({
    ":method": "POST",
    ":path": pathOf(method),
    "content-type": CONTENT_TYPE,
    te: "trailers",
  });
  const deframer = new Deframer(maxReplyBytes);
  const headers: IncomingHttpHeaders = {};
  const unread: Buffer[] = [];
  let failure: unknown;
  let streamError: unknown;
  let closed = false;
  let wake = (): void => {};
  const fail = (error: unknown): void => {
    failure ??= error;
    wake();
  };
  const abort = (): void => fail(signal?.reason);
  const giveUp = (): void => fail(new RpcError("DeadlineExceeded", `there is no answer within ${timeoutMs} ms`));
  const timer = timeoutMs === undefined ? undefined : setTimeout(giveUp, timeoutMs);
  signal?.addEventListener("abort", abort);
  for (const event of ["response", "trailers"]) stream.on(event, (more) => Object.assign(headers, more));
  // What a paused stream holds goes with the connection, and the status would then vouch for replies that were lost.
  stream.on("trailers", () => {
    while (stream.read() !== null);
  });
  stream.on("error", (error) => {
    streamError = error;
  });
  stream.on("close", () => {
    closed = true;
    wake();
  });
  stream.on("data", (chunk: Buffer) => {
    // The body of an HTTP error is no frame.
    if (Number(headers[":status"]) !== 200) return fail(failureIn(headers));
    unread.push(chunk);
    stream.pause();
    wake();
  });
  stream.end(frame);

  try {
    while (!failure && (unread.length > 0 || !closed)) {
      const chunk = unread.shift();
      if (chunk) yield* deframer.push(chunk);
      else {
        stream.resume();
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      }
    }
    if (failure) throw failure;
    // A status that has arrived stands, whatever became of the stream afterwards.
    if (headers["grpc-status"] === undefined && session.destroyed) throw connectionLost();
    if (headers["grpc-status"] === undefined && streamError) throw new RpcError("Unavailable", messageOf(streamError));
    failure = failureIn(headers) ?? (deframer.isMidMessage && new RpcError("Internal", "the reply is cut short"));
    if (failure) throw failure;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
    if (!closed) stream.close(constants.NGHTTP2_CANCEL);
    stream.destroy();
  }
}

export function connectionLost(): Error {
  return new Error("the connection was lost");
}
