import type { EventEmitter } from "node:events";
import type { AkriSettings } from "../../config/akri-schema.ts";
import type { Ref } from "../../kube/objects.ts";
import type { Resource, Route } from "../../model/resource.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { FileWatcher } from "../../runtime/file-watcher.ts";
import type { Log } from "../../runtime/log.ts";
import type { Handler } from "../../sources/handlers/handler.ts";
import type { Instance } from "../objects.ts";
import type { AkriApi } from "./api.ts";
import type { ConfigurationProblems } from "./configuration-problems.ts";
import type { ResourceNames } from "./resource-names.ts";
import type { ValueSources } from "./value-sources.ts";

/** The settings that a config reload can change. */
export interface Settings extends AkriSettings {
  readonly route: Route;
  /** The resource names in the node's own config, which no Configuration may take. */
  readonly configuredNames: readonly string[];
}

interface DiscoveryResult {
  readonly configuration: string;
  readonly handler: string;
  /** How long the scan took. Absent if it failed. */
  readonly seconds?: number;
}

/** What an `ActiveConfiguration` needs from the agent. */
export interface ConfigurationContext {
  readonly node: string;
  readonly stateDirectory: string;
  readonly runtimeDirectory: string;
  readonly sysDirectory: string;
  readonly clock: Clock;
  readonly files: FileWatcher;
  readonly log: Log;
  readonly api: AkriApi;
  readonly names: ResourceNames;
  readonly configurationProblems: ConfigurationProblems;
  readonly settings: () => Settings;
  readonly valueSources: ValueSources;
  readonly handler: Handler;
  readonly instance: (ref: Ref) => Instance | undefined;
  readonly untilListed: (resource: Resource) => Promise<void>;
  /** Undefined means that the resource is no longer offered. */
  readonly onChange: (name: string, resource: Resource | undefined) => void;
  readonly changes: EventEmitter<{
    /** These Instances of the Configuration may need to be created, updated or left. */
    instances: [configuration: Ref, names: readonly string[]];
    /** The handler has answered for the first time, so Instances that it did not find can now be left. */
    firstScan: [configuration: Ref];
  }>;
  readonly onDiscovery: (result: DiscoveryResult) => void;
}
