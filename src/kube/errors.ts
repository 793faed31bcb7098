import type { V1Status } from "@kubernetes/client-node";
import type { Wire } from "./objects.ts";

/** An HTTP error status from the API server. After any other error, a write may or may not have been stored. */
export class ApiError extends Error {
  constructor(
    message: string,
    readonly status: number,
    /** Such as NotFound, AlreadyExists, Conflict, Invalid or Forbidden. */
    readonly reason: string,
  ) {
    super(message);
  }
}

/** The body of an error reply, and of a watch's ERROR event. */
export type Status = Wire<V1Status>;

export function isNotFound(error: unknown): error is ApiError {
  return error instanceof ApiError && error.status === 404;
}

/** The name is taken, a precondition failed, or another field manager owns a field. */
export function isConflict(error: unknown): error is ApiError {
  return error instanceof ApiError && error.status === 409;
}

/** True where a write certainly did not land. A 5xx may come from a proxy, or from a server that gave up waiting. */
export function wasRefused(error: unknown): error is ApiError {
  return error instanceof ApiError && error.status >= 400 && error.status < 500;
}
