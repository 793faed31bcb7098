import type { EventRecorder } from "../../kube/events.ts";
import type { Cancel, Clock } from "../../runtime/clock.ts";
import type { Problems } from "../../runtime/problems.ts";
import { isAboutDetails } from "../../sources/handlers/details.ts";
import { CONFIGURATION, type Configuration } from "../objects.ts";

const MAX_PER_REASON = 10;
/** How often Events are recorded again. The API server deletes an Event after an hour. */
const RENEWAL_MS = 10 * 60_000;

/** The `reason` of each Warning Event. */
export type Reason =
  "InvalidConfiguration" | "DiscoveryFailed" | "DiscoveryWarning" | "DeviceWithheld" | "NameInUse" | "StateNotSaved";

export interface ConfigurationProblemsOptions {
  readonly clock: Clock;
  readonly problems: Problems;
  readonly events: Pick<EventRecorder, "warn">;
  readonly configuration: (key: string) => Configuration | undefined;
}

/** Each Configuration's current problems on this node. They appear in `status`, in the log and as Events. */
export class ConfigurationProblems {
  private readonly byConfiguration = new Map<string, Map<Reason, readonly string[]>>();
  private cancelRenewal?: Cancel;

  constructor(private readonly options: ConfigurationProblemsOptions) {}

  set(key: string, reason: Reason, messages: readonly string[]): void {
    const reasons = this.byConfiguration.get(key) ?? new Map<Reason, readonly string[]>();
    if (messages.length === 0 && !reasons.has(reason)) return;
    const more = messages.length > MAX_PER_REASON ? [`and ${messages.length - MAX_PER_REASON} more like that`] : [];
    if (messages.length > 0) reasons.set(reason, [...messages.slice(0, MAX_PER_REASON), ...more]);
    else reasons.delete(reason);
    if (reasons.size > 0) this.byConfiguration.set(key, reasons);
    else this.byConfiguration.delete(key);
    this.publish(key);
  }

  clear(key: string): void {
    if (this.byConfiguration.delete(key)) this.publish(key);
  }

  /** Records an Event for every current problem, now and periodically. */
  renew(): void {
    for (const key of this.byConfiguration.keys()) this.publish(key);
    this.cancelRenewal?.();
    this.cancelRenewal = this.options.clock.after(RENEWAL_MS, () => this.renew());
  }

  close(): void {
    this.cancelRenewal?.();
    for (const key of this.byConfiguration.keys()) this.clear(key);
  }

  private publish(key: string): void {
    const { problems, events } = this.options;
    const configuration = this.options.configuration(key);
    const lines: string[] = [];
    for (const [reason, messages] of this.byConfiguration.get(key) ?? []) {
      for (const message of messages) {
        // Warnings about `discoveryDetails` are only Events. Akri accepts such details, so they must not fail `doctor`.
        if (reason !== "DiscoveryWarning" || !isAboutDetails(message)) lines.push(`Configuration ${key}: ${message}`);
        if (configuration) events.warn(CONFIGURATION, configuration, reason, message);
      }
    }
    problems.set(`configuration ${key}`, undefined, lines);
  }
}
