import type { Clock } from "../runtime/clock.ts";
import type { KubeClient } from "./client.ts";
import type { Credentials } from "./credentials.ts";

/**
 * Returns a function that makes API clients. They share their credentials, so a credential plugin runs once for all.
 * Each has its own request limits, so a busy one cannot delay another. Nothing is loaded until the first is made.
 */
export function kubeClientFactory(kubeconfig: () => string | undefined, clock: Clock): () => KubeClient {
  let credentials: Credentials | undefined;
  return () => {
    const { KubeClient } = require("./client.ts") as typeof import("./client.ts");
    const { credentialsFrom } = require("./credentials.ts") as typeof import("./credentials.ts");
    credentials ??= credentialsFrom(kubeconfig);
    return new KubeClient(credentials, clock);
  };
}
