import type { Clock } from "../runtime/clock.ts";
import { cannot } from "../runtime/errors.ts";
import { VERSION } from "../version.ts";
import { abortable } from "./abortable.ts";
import type { Access, Credentials } from "./credentials.ts";
import { ApiError, type Status } from "./errors.ts";
import type { RateLimiter } from "./rate-limiter.ts";

const DEFAULT_TIMEOUT_MS = 15_000;
const MAX_RETRIES = 10;
const MAX_QUOTED_LENGTH = 200;

export interface Call {
  readonly signal?: AbortSignal;
  /** For the whole exchange, the reply's body included. */
  readonly timeoutMs?: number;
  /** Skips the client's queue and token bucket, but not a Retry-After. For watches, and calls that kubelet waits for. */
  readonly unthrottled?: boolean;
  /** A 429 concerns this object alone, as an eviction's does. It is not retried, and pauses no other request. */
  readonly ignoresRetryAfter?: boolean;
  /** Called with each Warning header, such as one about an unknown field. */
  readonly onWarning?: (message: string) => void;
}

export interface Request extends Call {
  /** What is being done, for the error: "create Pod default/web". */
  readonly action: string;
  readonly method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  readonly path: string;
  readonly query?: Readonly<Record<string, string | number | boolean | undefined>>;
  readonly body?: unknown;
  readonly contentType?: string;
}

export type Fetch = (url: string, init: BunFetchRequestInit) => Promise<Response>;

/** HTTP to the API server over Bun's own `fetch`, since under Bun @kubernetes/client-node loses its TLS settings. */
export class Transport {
  constructor(
    private readonly credentials: Credentials,
    private readonly clock: Clock,
    private readonly limiter: RateLimiter,
    private readonly fetch: Fetch,
  ) {}

  /** Sends a request and passes its reply to `read`. The deadline covers both. */
  async exchange<T>(request: Request, read: (response: Response) => Promise<T>): Promise<T> {
    const { action, signal, timeoutMs = DEFAULT_TIMEOUT_MS } = request;
    const abort = new AbortController();
    const onAbort = (): void => abort.abort(signal?.reason);
    const cancelTimer = this.clock.after(timeoutMs, () => abort.abort(new Error(`no answer in ${timeoutMs / 1000} s`)));
    signal?.addEventListener("abort", onAbort);
    try {
      signal?.throwIfAborted();
      const response = await this.send(request, this.clock.now() + timeoutMs, abort.signal);
      return await abortable(read(response), abort.signal);
    } catch (error) {
      // Closes the connection, so that a dead one is not used again.
      abort.abort();
      if (!(error instanceof ApiError)) throw cannot(action, error);
      throw new ApiError(cannot(action, error).message, error.status, error.reason);
    } finally {
      cancelTimer();
      signal?.removeEventListener("abort", onAbort);
    }
  }

  /** Resends after a 429 with Retry-After, but not after a 5xx: that write may have landed. */
  private async send(request: Request, deadline: number, signal: AbortSignal): Promise<Response> {
    for (let retries = 0; ; retries++) {
      if (!request.unthrottled) await this.limiter.takeToken(signal);
      await this.limiter.waitOutPause(deadline, signal);
      const access = await this.credentials.access(signal);
      const response = await abortable(this.fetch(urlOf(access, request), initOf(access, request, signal)), signal);
      for (const warning of warningsOf(response)) request.onWarning?.(warning);
      if (response.ok) return response;
      if (response.status === 401) this.credentials.rejected?.(access);
      const pauseSeconds = request.ignoresRetryAfter ? undefined : retryAfterOf(response);
      if (pauseSeconds !== undefined) this.limiter.pause(pauseSeconds);
      const error = refusal(response.status, await abortable(response.text(), signal));
      if (error.status !== 429 || pauseSeconds === undefined || retries === MAX_RETRIES) throw error;
    }
  }
}

function initOf(access: Access, request: Request, signal: AbortSignal): BunFetchRequestInit {
  const { ca = hostCertificates(), cert, key, serverName, token, proxy } = access;
  // As in Go, a chain may end at any trusted certificate, root or not. NODE_TLS_REJECT_UNAUTHORIZED is overridden.
  const tls = { ca, cert, key, serverName, allowPartialTrustChain: true, rejectUnauthorized: true };
  return {
    method: request.method,
    headers: {
      accept: "application/json",
      "content-type": request.contentType ?? "application/json",
      // The server takes "devplugd" from this as the field manager of writes that are not applies.
      "user-agent": `devplugd/${VERSION}`,
      ...(token && { authorization: `Bearer ${token}` }),
    },
    body: request.body === undefined ? undefined : JSON.stringify(request.body),
    tls,
    // The proxy has been chosen already, so Bun must not consult the environment.
    proxy: proxy ? { url: proxy, respectNoProxy: false } : false,
    redirect: "error",
    signal,
  };
}

/** The host's CAs, and those of NODE_EXTRA_CA_CERTS. Left to itself, Bun trusts a list that is built into it. */
function hostCertificates(): string[] {
  const { getCACertificates } = require("node:tls") as typeof import("node:tls");
  return [...getCACertificates("system"), ...getCACertificates("extra")];
}

/** As in client-go, only whole seconds count, and only on a 429 or a 5xx. */
function retryAfterOf({ status, headers }: Response): number | undefined {
  const value = headers.get("retry-after") ?? "";
  return (status === 429 || status >= 500) && /^\d+$/.test(value) ? Number(value) : undefined;
}

function urlOf({ server }: Access, { path, query = {} }: Request): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const search = new URLSearchParams(given.map(([name, value]): [string, string] => [name, String(value)]));
  return `${server}${path}${search.size > 0 ? `?${search}` : ""}`;
}

function warningsOf({ headers }: Response): string[] {
  const quoted = headers.get("warning")?.matchAll(/299 \S+ "((?:[^"\\]|\\.)*)"/g) ?? [];
  return [...quoted].map(([, text = ""]) => text.replace(/\\(.)/g, "$1"));
}

function refusal(status: number, body: string): ApiError {
  try {
    const { message, reason = "" }: Status = JSON.parse(body);
    if (message) return new ApiError(message, status, reason);
  } catch {
    // A proxy answers in plain text, and so does the server for a kind that it does not know.
  }
  return new ApiError(`HTTP ${status}: ${body.trim().slice(0, MAX_QUOTED_LENGTH)}`, status, "");
}
