import * as v from "valibot";
import { HandlerName } from "../../../model/discovered.ts";
import { type Address, MAX_SOCKET_PATH_BYTES } from "../../../runtime/unix-socket.ts";

const MAX_HOST_LENGTH = 253;

export const Registration = v.object({
  name: HandlerName,
  /** In the form that `parseEndpoint` gives. */
  endpoint: v.pipe(v.string(), v.check(isEndpoint)),
  shared: v.boolean(),
});

/** One endpoint of a handler. */
export type Registration = v.InferOutput<typeof Registration>;

/** Returns an absolute path, or `http://HOST:PORT`. An error never quotes the text, which may hold a password. */
export function parseEndpoint(text: string, type: "unix" | "network"): string {
  if (type === "unix") {
    const path = text.replace(/^unix:(\/\/)?/, "");
    if (/^\/\P{Cc}+$/u.test(path) && Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return path;
    throw new Error(`a UDS endpoint must be an absolute path of at most ${MAX_SOCKET_PATH_BYTES} bytes`);
  }
  const url = !text.startsWith("/") && URL.parse(text.includes("://") ? text : `http://${text}`);
  if (url && url.hostname.length <= MAX_HOST_LENGTH && url.port !== "0" && url.href === `http://${url.host}/`)
    return `http://${url.hostname}:${url.port || 80}`;
  throw new Error("a NETWORK endpoint must be a plain http URL with only a host and a port");
}

export function addressOf(endpoint: string): Address {
  if (endpoint.startsWith("/")) return endpoint;
  const { hostname, port } = new URL(endpoint);
  return { host: hostname.replace(/^\[|\]$/g, ""), port: Number(port || 80) };
}

function isEndpoint(text: string): boolean {
  try {
    return parseEndpoint(text, text.startsWith("/") ? "unix" : "network") === text;
  } catch {
    return false;
  }
}
