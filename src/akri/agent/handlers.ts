import type { AkriSettings } from "../../config/akri-schema.ts";
import type { OpenUdevSearch } from "../../model/udev-match.ts";
import type { Clock } from "../../runtime/clock.ts";
import { debugEcho } from "../../sources/handlers/debug-echo.ts";
import { external } from "../../sources/handlers/external/external.ts";
import type { ExternalHandlers } from "../../sources/handlers/external/subscription.ts";
import type { Handler } from "../../sources/handlers/handler.ts";
import { networkHandlers } from "../../sources/handlers/network.ts";
import { udev } from "../../sources/handlers/udev.ts";

export interface HandlersOptions {
  readonly clock: Clock;
  readonly devDirectory: string;
  readonly openUdevSearch: OpenUdevSearch;
  readonly externalHandlers: ExternalHandlers;
}

/** Looks up a handler by name. A name gives a new function only when its discovery has to restart. */
export function akriHandlers(options: HandlersOptions, settings: () => AkriSettings): (name: string) => Handler {
  const builtIn = new Map([
    ["udev", udev(options.openUdevSearch, options.devDirectory)],
    ...networkHandlers({ clock: options.clock, settings }),
  ]);
  const notBuiltIn = external(options.externalHandlers);
  let echo: { readonly settings: AkriSettings["debugEcho"]; readonly handler: Handler } | undefined;
  return (name) => {
    if (name !== "debugEcho") return builtIn.get(name) ?? notBuiltIn;
    const current = settings().debugEcho;
    if (!echo || !Bun.deepEquals(echo.settings, current)) echo = { settings: current, handler: debugEcho(current) };
    return echo.handler;
  };
}
