import type { DiscoveryRequest } from "../../../model/discovered.ts";
import type { Discovery } from "../handler.ts";
import { type ExternalHandlers, Subscription } from "./subscription.ts";

/** The discovery of an external handler, whether or not that has registered yet. */
export function external(handlers: ExternalHandlers, request: DiscoveryRequest, changed: () => void): Discovery {
  const subscription = new Subscription(handlers, request, changed);
  return {
    scan() {
      const { found, warnings, doubt, silent, inFirstGracePeriod } = subscription.status();
      if (!found && warnings.length > 0) throw new Error(warnings.join("; "));
      const awaited = handlers.awaitsSilent ? silent : [];
      if (!found || (awaited.length > 0 && inFirstGracePeriod)) return undefined;
      const timeouts = awaited.map((at) => `the handler at ${at} sent no list in ${handlers.graceMs() / 1000} s`);
      return { ...found, warnings: [...warnings, ...timeouts], doubt };
    },
    close: () => subscription.close(),
  };
}
