import type { Handler } from "../handler.ts";
import { type ExternalHandlers, Subscription } from "./subscription.ts";

/** Stands for every handler that is not built in, whether or not it has registered yet. */
export function external(handlers: ExternalHandlers): Handler {
  return (request, changed) => {
    const subscription = new Subscription(handlers, request, changed);
    return {
      scan() {
        const { found, warnings } = subscription.look();
        if (!found && warnings.length > 0) throw new Error(warnings.join("; "));
        return found && { ...found, warnings };
      },
      close: () => subscription.close(),
    };
  };
}
