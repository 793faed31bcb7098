import type { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http2";
import { messageOf } from "../runtime/errors.ts";

/** In the order of their numbers on the wire. */
const CODES = [
  "OK",
  "Canceled",
  "Unknown",
  "InvalidArgument",
  "DeadlineExceeded",
  "NotFound",
  "AlreadyExists",
  "PermissionDenied",
  "ResourceExhausted",
  "FailedPrecondition",
  "Aborted",
  "OutOfRange",
  "Unimplemented",
  "Internal",
  "Unavailable",
  "DataLoss",
  "Unauthenticated",
] as const;

/** Clients drop a whole connection over headers that are too long, and an escaped character takes up to nine bytes. */
const MAX_MESSAGE_LENGTH = 800;

export type Code = Exclude<(typeof CODES)[number], "OK">;

/** A call that failed with a gRPC status. */
export class RpcError extends Error {
  constructor(
    readonly status: Code,
    message: string,
  ) {
    super(message);
  }
}

export const SUCCESS: OutgoingHttpHeaders = { "grpc-status": "0" };

export function trailersOf(error: unknown): OutgoingHttpHeaders {
  const message = messageOf(error).slice(0, MAX_MESSAGE_LENGTH).toWellFormed();
  return {
    "grpc-status": String(CODES.indexOf(error instanceof RpcError ? error.status : "Unknown")),
    "grpc-message": message.replace(/[^ -$&-~]+|^ | $/g, encodeURIComponent),
  };
}

/** Undefined for a call that succeeded. `headers` are the reply's headers and trailers together. */
export function failureIn(headers: IncomingHttpHeaders): RpcError | undefined {
  const { "grpc-status": number, "grpc-message": message = "", ":status": http } = headers;
  if (number !== undefined) {
    const code = (/^\d+$/.test(String(number)) && CODES[Number(number)]) || "Unknown";
    return code === "OK" ? undefined : new RpcError(code, unescaped(String(message)));
  }
  if (http === undefined || Number(http) === 200) return new RpcError("Unavailable", "the call was cut off");
  return new RpcError(Number(http) === 404 ? "Unimplemented" : "Unknown", `HTTP status ${http}`);
}

function unescaped(message: string): string {
  try {
    return decodeURIComponent(message);
  } catch {
    return message;
  }
}
