import { messageOf } from "../../runtime/errors.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import { type HandlerContext, openHandler } from "../../sources/handlers/open-handler.ts";
import { resourceName } from "../names.ts";
import { AkriAgent, type AkriAgentOptions } from "./akri-agent.ts";
import { ConfigurationCache } from "./configuration-cache.ts";
import type { Settings } from "./context.ts";

const LEAVING_POLL_MS = 500;

export interface AkriServiceOptions extends Omit<AkriAgentOptions, "handler">, Omit<HandlerContext, "settings"> {
  /** Throws if another process serves Akri on this node. The two would free each other's slots. */
  readonly lock: () => Promise<() => void>;
}

export interface ConfigurationSummary {
  readonly namespace: string;
  readonly name: string;
  readonly handler: string;
  readonly shared: boolean;
  readonly instances: readonly string[];
  readonly udevDetails?: string;
}

/** Starts and stops the `AkriAgent` as `akri:` appears in the config or is removed from it. */
export class AkriService {
  private wanted?: Settings;
  private running?: { readonly agent: AkriAgent; readonly unlock: () => void };
  private readonly queue: WorkQueue<void>;

  constructor(private readonly options: AkriServiceOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      handle: () => this.converge(),
      onError: (_, error) => options.problems.set("akri", undefined, [`cannot serve Akri: ${messageOf(error)}`]),
    });
  }

  /** Without settings, the node leaves its Instances and removes its finalizers, and then the agent stops. */
  configure(settings: Settings | undefined): void {
    this.wanted = settings;
    const agent = this.running?.agent;
    agent?.configure(settings ?? { ...agent.settings, namespaces: [] });
    this.queue.retryNow();
  }

  /** Starts to leave the cluster's objects, as when `akri:` is removed, and says whether that is done. */
  leave(): boolean {
    if (this.wanted) this.configure(undefined);
    return this.running === undefined;
  }

  configurations(): ConfigurationSummary[] | undefined {
    return this.running?.agent.activeConfigurations
      .all()
      .map(({ identity: { namespace, name }, spec, shared, desired }) => ({
        namespace,
        name,
        handler: spec.handler.name,
        shared,
        instances: [...desired.keys()],
        udevDetails: spec.handler.name === "udev" && desired.size === 0 ? spec.handler.details : undefined,
      }));
  }

  /** The reserved slots whose devices have not been found yet. A starting kubelet would reject their pods. */
  missingDevices(): string[] {
    if (!this.running) return this.wanted ? ["Akri"] : [];
    return this.running.agent.activeConfigurations
      .all()
      .flatMap(({ reservations, resources }) =>
        reservations.all().flatMap(({ instance, slot }) => (resources.offered.has(resourceName(instance)) ? [] : slot)),
      );
  }

  async stop(): Promise<void> {
    await this.queue.stop();
    await this.stopAgent();
  }

  private async converge(): Promise<Outcome> {
    if (this.wanted && !this.running) {
      const handler: AkriAgentOptions["handler"] = (settings) => (request, changed) =>
        openHandler({ ...this.options, settings }, request, changed);
      const unlock = await this.options.lock();
      const cache = await ConfigurationCache.readAll(this.options.stateDirectory, this.options.sysDirectory);
      if (this.wanted)
        this.running = { agent: new AkriAgent(this.wanted, cache, { ...this.options, handler }), unlock };
      else unlock();
    } else if (!this.wanted && this.running) {
      if (!this.running.agent.cluster.hasLeft()) return { againInMs: LEAVING_POLL_MS };
      await this.stopAgent();
    }
    this.options.problems.set("akri", undefined, []);
    return undefined;
  }

  private async stopAgent(): Promise<void> {
    const { running } = this;
    this.running = undefined;
    await running?.agent.stop();
    running?.unlock();
  }
}
