import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { request as secureRequest } from "node:https";
import { setImmediate as nextTurn } from "node:timers/promises";
import { type Clock, within } from "../../../runtime/clock.ts";
import { errorCode } from "../../../runtime/errors.ts";
import { Semaphore } from "../../../runtime/semaphore.ts";
import { DEVICE, type Login, type Operation, requestMessage } from "./device-messages.ts";
import { digestAuthorization } from "./digest.ts";
import type { Endpoint } from "./endpoint.ts";
import { readBody, select, type XmlElement } from "./soap.ts";

const CALL_LIMIT_MS = 1000;
const MAX_REPLY_BYTES = 64 * 1024;

/** Parses one reply in each turn of the event loop, so that kubelet's calls never wait behind many. */
const parsing = new Semaphore(1);

/** The camera answered with an error. */
export class Refusal extends Error {
  constructor(
    message: string,
    /** The WWW-Authenticate header of a 401. */
    readonly challenge = "",
  ) {
    super(message);
  }
}

/** The camera answered HTTP 503, so it has not checked the login. */
export class Unavailable extends Error {}

export interface CallOptions {
  readonly clock: Clock;
  readonly signal: AbortSignal;
  readonly login?: Login;
}

/**
 * Calls an operation of the device service and returns its response element. Errors never quote the camera.
 * It avoids `fetch`, whose request pool the API client shares and hanging cameras would fill.
 */
export async function call(endpoint: Endpoint, operation: Operation, options: CallOptions): Promise<XmlElement> {
  const { login } = options;
  try {
    return await exchange(endpoint, operation, requestMessage(operation, login), options);
  } catch (error) {
    // HTTP Digest is the login that ONVIF requires, and the UsernameToken above the older one.
    const authorization =
      login && error instanceof Refusal && digestAuthorization(error.challenge, login, targetOf(endpoint));
    if (!authorization) throw error;
    return exchange(endpoint, operation, requestMessage(operation), options, { Authorization: authorization });
  }
}

function targetOf({ url }: Endpoint): string {
  return `${url.pathname}${url.search}`;
}

async function exchange(
  endpoint: Endpoint,
  operation: Operation,
  body: string,
  { clock, signal }: CallOptions,
  headers: Record<string, string> = {},
): Promise<XmlElement> {
  const { url, address, ca } = endpoint;
  const isSecure = url.protocol === "https:";
  // This client uses no redirects, proxies or compression, and connects to the address that was checked.
  const outgoing = (isSecure ? secureRequest : request)({
    method: "POST",
    host: address,
    port: url.port || (isSecure ? 443 : 80),
    path: targetOf(endpoint),
    headers: {
      Host: url.host,
      "Content-Type": `application/soap+xml; charset=utf-8; action="${DEVICE}/${operation}"`,
      "Content-Length": Buffer.byteLength(body),
      ...headers,
    },
    // A camera's own certificate seldom names its address, so with `caFile` it is enough that the certificate is trusted.
    ...(isSecure && ca && { ca, checkServerIdentity: () => undefined }),
    agent: false,
    signal,
  });
  // `destroy` below emits an error when nothing listens any more.
  outgoing.on("error", () => {});
  try {
    const reply = once(outgoing.end(body), "response").then(([incoming]) => readReply(incoming));
    const message = await within(clock, CALL_LIMIT_MS, reply, () => {
      throw new Error(`no reply within ${CALL_LIMIT_MS / 1000} s`);
    });
    const [response] = select(
      await parsing.run(() => nextTurn().then(() => readBody(message))),
      `${operation}Response`,
    );
    if (!response) throw new Refusal(`the reply is no ${operation}Response`);
    return response;
  } catch (error) {
    const code = errorCode(error);
    const advice = /CERT|SIGNATURE/.test(code ?? "") ? "; put its certificate in caFile" : "";
    throw code ? new Error(`the connection failed with ${code}${advice}`) : error;
  } finally {
    outgoing.destroy();
  }
}

async function readReply(incoming: IncomingMessage): Promise<Uint8Array> {
  if (incoming.statusCode === 503) throw new Unavailable("it is not ready yet (HTTP status 503)");
  if (incoming.statusCode !== 200)
    throw new Refusal(
      `the reply has HTTP status ${incoming.statusCode}`,
      incoming.statusCode === 401 ? incoming.headers["www-authenticate"] : "",
    );
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of incoming as AsyncIterable<Buffer>) {
    size += chunk.length;
    if (size > MAX_REPLY_BYTES) throw new Error(`the reply exceeds ${MAX_REPLY_BYTES / 1024} KiB`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
