import { Counter, Gauge, Histogram, Registry } from "prom-client";
import type { ConfigurationReport } from "./report.ts";

/** The three metrics that Akri's agent declares, under its names. */
export class AkriMetrics {
  private readonly registry = new Registry();
  private readonly instances = new Gauge({
    name: "akri_instance_count",
    help: "Instances that this node serves.",
    labelNames: ["configuration", "is_shared"],
    registers: [this.registry],
  });
  private readonly results = new Counter({
    name: "akri_discovery_response_result",
    help: "Answers of discovery handlers.",
    labelNames: ["discovery_handler_name", "result"],
    registers: [this.registry],
  });
  private readonly times = new Histogram({
    name: "akri_discovery_response_time",
    help: "Seconds that a discovery handler took to answer.",
    labelNames: ["configuration"],
    buckets: [0.25, 0.5, 1, 1.5, 2, 3, 5, 10, 60],
    registers: [this.registry],
  });
  private readonly timed = new Set<string>();

  /** `seconds` is absent where the discovery failed. */
  discovered({ configuration, handler, seconds }: { configuration: string; handler: string; seconds?: number }): void {
    this.results.inc({ discovery_handler_name: handler, result: seconds === undefined ? "Fail" : "Success" });
    if (seconds === undefined) return;
    this.times.observe({ configuration }, seconds);
    this.timed.add(configuration);
  }

  /** Updates the series for a scrape, and drops those of deleted Configurations. */
  registryFor(configurations: readonly ConfigurationReport[]): Registry {
    for (const configuration of this.timed.difference(new Set(configurations.map(({ name }) => name)))) {
      this.times.remove({ configuration });
      this.timed.delete(configuration);
    }
    this.instances.reset();
    for (const { name, shared, instances } of configurations) {
      this.instances.inc({ configuration: name, is_shared: String(shared) }, instances.length);
    }
    return this.registry;
  }
}
