import { connect, constants } from "node:http2";
import { Code, ConnectError, type Interceptor, type Transport } from "@connectrpc/connect";
import {
  type EnvelopedMessage,
  pipe,
  transformJoinEnvelopes,
  transformSplitEnvelope,
  type UniversalClientFn,
  validateReadWriteMaxBytes,
} from "@connectrpc/connect/protocol";
import { createTransport } from "@connectrpc/connect/protocol-grpc";
import { createNodeHttpClient } from "@connectrpc/connect-node";
import { cannot } from "../runtime/errors.ts";
import { type Address, dial } from "../runtime/unix-socket.ts";

const ORIGIN = "http://localhost";
/** What kubelet's own clients of the pod-resources API allow. */
const MAX_REPLY_BYTES = 16 * 1024 * 1024;

export const CONNECTION_LOST = "the connection was lost";

export interface ChannelOptions {
  /** Closes the channel, also while it is being opened. */
  readonly signal?: AbortSignal;
  readonly readMaxBytes?: number;
  /** Sees each reply before it is decoded, and fails the call by throwing. */
  readonly checkReply?: (encoded: Uint8Array) => void;
}

/** One gRPC connection to one process. It never redials, so every call reaches the process that first answered. */
export interface Channel {
  readonly transport: Transport;
  /** Resolves once no new call can start: the server has sent GOAWAY, or the connection has closed. */
  readonly closing: Promise<void>;
  /** Whether the server has sent a graceful GOAWAY. Open calls then finish, and the connection closes after them. */
  gotGoaway(): boolean;
  /** Resolves when the server has answered, and rejects if the connection closes first. */
  ping(): Promise<void>;
  close(): void;
}

export async function openChannel(address: Address, options: ChannelOptions = {}): Promise<Channel> {
  const { signal, readMaxBytes = MAX_REPLY_BYTES, checkReply } = options;
  const socket = await dial(address, signal).catch((error: unknown) => {
    throw cannot(`connect to ${typeof address === "string" ? address : `${address.host} port ${address.port}`}`, error);
  });
  const session = connect(ORIGIN, { createConnection: () => socket });
  const closing = Promise.withResolvers<void>();
  let gotGoaway = false;
  const close = (): void => {
    session.destroy();
    socket.destroy();
    closing.resolve();
  };
  session.on("error", close).on("close", close);
  session.on("goaway", (code) => {
    gotGoaway = code === constants.NGHTTP2_NO_ERROR;
    closing.resolve();
  });
  signal?.addEventListener("abort", close);

  // Connect's own session manager would redial.
  const httpClient = createNodeHttpClient({
    httpVersion: "2",
    sessionProvider: () => ({
      authority: ORIGIN,
      async request(method, path, headers) {
        if (gotGoaway || session.destroyed) throw connectionLost();
        return session.request({ ...headers, ":method": method, ":path": path });
      },
      notifyResponseByteRead() {},
    }),
  });
  const transport = createTransport({
    ...validateReadWriteMaxBytes(readMaxBytes, undefined, undefined),
    baseUrl: ORIGIN,
    httpClient: checkReply ? checkingReplies(httpClient, readMaxBytes, checkReply) : httpClient,
    useBinaryFormat: true,
    binaryOptions: { readUnknownFields: false },
    acceptCompression: [],
    sendCompression: null,
    interceptors: [reportingLoss(() => session.destroyed)],
  });

  return {
    transport,
    closing: closing.promise,
    gotGoaway: () => gotGoaway,
    ping: () =>
      new Promise((resolve, reject) => {
        if (session.destroyed) reject(connectionLost());
        else session.ping((error) => (error ? reject(connectionLost()) : resolve()));
      }),
    close,
  };
}

function connectionLost(): ConnectError {
  return new ConnectError(CONNECTION_LOST, Code.Unavailable);
}

/** Reports a call that its connection cut off as Unavailable. Connect would name a stream reset or a missing status. */
function reportingLoss(isClosed: () => boolean): Interceptor {
  function rethrow(reason: unknown): never {
    const { code, isWireError } = ConnectError.from(reason);
    const isCutOff = !isWireError && [Code.Canceled, Code.Internal, Code.Aborted].includes(code);
    throw isCutOff && isClosed() ? connectionLost() : reason;
  }
  async function* rethrowing<T>(replies: AsyncIterable<T>): AsyncGenerator<T> {
    try {
      yield* replies;
    } catch (error) {
      rethrow(error);
    }
  }
  return (next) => async (request) => {
    const response = await next(request).catch(rethrow);
    return response.stream ? { ...response, message: rethrowing(response.message) } : response;
  };
}

/** Interceptors see only decoded messages, so the check sits in the HTTP client below them. */
function checkingReplies(
  send: UniversalClientFn,
  maxBytes: number,
  check: (encoded: Uint8Array) => void,
): UniversalClientFn {
  async function* checkEach(envelopes: AsyncIterable<EnvelopedMessage>): AsyncGenerator<EnvelopedMessage> {
    for await (const envelope of envelopes) {
      check(envelope.data);
      yield envelope;
    }
  }
  return async (request) => {
    const response = await send(request);
    return {
      ...response,
      body: pipe(response.body, transformSplitEnvelope(maxBytes), checkEach, transformJoinEnvelopes()),
    };
  };
}
