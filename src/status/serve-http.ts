import type { Server } from "bun";
import type { ListenAddress } from "../model/listen-address.ts";
import { cannot } from "../runtime/errors.ts";

export type Routes = Readonly<Record<`/${string}`, () => Response | Promise<Response>>>;

/** Serves these routes, and /healthz. */
export function serveHttp(address: ListenAddress, given: Routes): Server<undefined> {
  const routes = { ...given, "/healthz": () => new Response("ok\n") };
  try {
    return Bun.serve({
      ...address,
      development: false,
      // Sharing the port with another process would answer scrapes from either.
      reusePort: false,
      maxRequestBodySize: 1024,
      routes,
      fetch: () => new Response(`There are ${Object.keys(routes).join(", ")}.\n`, { status: 404 }),
    });
  } catch (error) {
    const { hostname = "", port } = address;
    throw cannot(`listen on ${hostname.includes(":") ? `[${hostname}]` : hostname}:${port}`, error);
  }
}
