import type { Clock } from "../runtime/clock.ts";
import { cannot } from "../runtime/errors.ts";
import { VERSION } from "../version.ts";
import type { Access, Credentials } from "./credentials.ts";
import { ApiError, type Status } from "./errors.ts";

const DEFAULT_TIMEOUT_MS = 15_000;
const MAX_QUOTED_LENGTH = 200;

export interface Call {
  readonly signal?: AbortSignal;
  /** For the whole exchange, the reply's body included. */
  readonly timeoutMs?: number;
  /** Given what the server accepted but warns of, such as a field that it does not know. */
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

/** HTTP to the API server, over Bun's own `fetch`: under Bun, the usual client library loses its TLS settings. */
export class Transport {
  constructor(
    private readonly credentials: Credentials,
    private readonly clock: Clock,
    private readonly fetch: Fetch,
  ) {}

  /** Sends a request and has `read` take its reply, both before the deadline. */
  async exchange<T>(request: Request, read: (response: Response) => Promise<T>): Promise<T> {
    const { action, signal, timeoutMs = DEFAULT_TIMEOUT_MS } = request;
    const abort = new AbortController();
    const interrupted = Promise.withResolvers<never>();
    const interrupt = (reason: unknown): void => interrupted.reject(reason);
    const onAbort = (): void => interrupt(signal?.reason);
    const cancelTimer = this.clock.after(timeoutMs, () => interrupt(new Error(`no answer in ${timeoutMs / 1000} s`)));
    signal?.addEventListener("abort", onAbort);
    try {
      signal?.throwIfAborted();
      return await Promise.race([this.send(request, abort.signal).then(read), interrupted.promise]);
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

  private async send(request: Request, signal: AbortSignal): Promise<Response> {
    const access = await this.credentials.access();
    const { ca, cert, key, serverName, token, proxy } = access;
    const response = await this.fetch(urlOf(access, request), {
      method: request.method,
      headers: {
        accept: "application/json",
        "content-type": request.contentType ?? "application/json",
        // Its first word also names the field manager of writes that are not applies.
        "user-agent": `devplugd/${VERSION}`,
        ...(token && { authorization: `Bearer ${token}` }),
      },
      body: request.body === undefined ? undefined : JSON.stringify(request.body),
      // Stated, so that NODE_TLS_REJECT_UNAUTHORIZED has no say.
      tls: { ca, cert, key, serverName, rejectUnauthorized: true },
      proxy,
      redirect: "error",
      signal,
    });
    for (const warning of warningsOf(response)) request.onWarning?.(warning);
    if (response.ok) return response;
    if (response.status === 401) this.credentials.rejected?.();
    throw refusal(response.status, await response.text());
  }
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
    // A proxy's answer, or that for a kind the server does not know, is plain text.
  }
  return new ApiError(`HTTP ${status}: ${body.trim().slice(0, MAX_QUOTED_LENGTH)}`, status, "");
}
