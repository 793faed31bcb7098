import { Counter, Gauge, Histogram, Registry } from "prom-client";
import { residentBytes } from "../runtime/memory.ts";
import { printable } from "../runtime/text.ts";
import { AkriMetrics } from "./akri-metrics.ts";
import { type AgentReport, type DeviceReport, STATES } from "./report.ts";

const RESULTS = ["success", "error"];
const RECOVERY_BUCKETS_SECONDS = [0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300];

/** Events are counted as they happen; everything else is read from a report at each scrape. */
export class Metrics {
  private readonly events = new Registry();
  private readonly allocations = new Counter({
    name: "devplugd_allocations_total",
    help: "Containers for which kubelet asked for devices.",
    labelNames: ["resource", "result"],
    registers: [this.events],
  });
  private readonly recoveries = new Histogram({
    name: "devplugd_recovery_duration_seconds",
    help: "Time from losing a registration to having it back, including any time that kubelet was down.",
    labelNames: ["resource"],
    buckets: RECOVERY_BUCKETS_SECONDS,
    registers: [this.events],
  });
  private readonly seen = new Set<string>();

  readonly akri = new AkriMetrics();
  readonly contentType: string = this.events.contentType;

  allocated(resource: string, succeeded: boolean): void {
    this.startSeries(resource);
    this.allocations.inc({ resource, result: succeeded ? "success" : "error" });
  }

  recovered(resource: string, outageMs: number): void {
    this.startSeries(resource);
    this.recoveries.observe({ resource }, outageMs / 1000);
  }

  async render(report: AgentReport): Promise<string> {
    const names = new Set(report.resources.map(({ name }) => name));
    for (const name of names) this.startSeries(name);
    for (const name of this.seen.difference(names)) this.endSeries(name);
    const akri = report.akri ? [this.akri.registryFor(report.akri)] : [];
    return Registry.merge([this.events, gaugesOf(report), ...akri, await this.genericMetrics(report)]).metrics();
  }

  /** Generic-device-plugin's names for the same figures, so that its dashboards go on working. */
  private async genericMetrics({ resources }: AgentReport): Promise<Registry> {
    const registry = new Registry();
    const generic = resources.filter(({ source }) => source === "generic");
    if (generic.length === 0) return registry;
    const options = (name: string, help: string) => ({
      name: `generic_device_plugin_${name}`,
      help,
      labelNames: ["resource"],
      registers: [registry],
    });
    const devices = new Gauge(options("devices", "Replicas offered to kubelet."));
    const allocations = new Counter(options("allocations_total", "Containers that were given devices."));
    const restarts = new Counter(options("restarts_total", "Registrations that were lost and made again."));
    const [allocated, recovered] = await Promise.all([this.allocations.get(), this.recoveries.get()]);
    for (const { name: resource, devices: listed } of generic) {
      const successes = allocated.values.find(
        ({ labels }) => labels.resource === resource && labels.result === "success",
      );
      const recoveries = recovered.values.find(
        ({ labels, metricName }) => labels.resource === resource && metricName?.endsWith("_count"),
      );
      devices.set({ resource }, countReplicas(listed));
      allocations.inc({ resource }, successes?.value ?? 0);
      restarts.inc({ resource }, recoveries?.value ?? 0);
    }
    return registry;
  }

  /** Creates a resource's series at 0, since `increase()` misses the first event of a new series. */
  private startSeries(resource: string): void {
    if (this.seen.has(resource)) return;
    this.seen.add(resource);
    for (const result of RESULTS) this.allocations.inc({ resource, result }, 0);
    this.recoveries.zero({ resource });
  }

  /** Drops a removed resource's series. Akri's resources come and go, so they would pile up. */
  private endSeries(resource: string): void {
    this.seen.delete(resource);
    for (const result of RESULTS) this.allocations.remove({ resource, result });
    this.recoveries.remove({ resource });
  }
}

function countReplicas(devices: readonly DeviceReport[]): number {
  return devices.reduce((sum, { replicaIds }) => sum + replicaIds.length, 0);
}

function gaugesOf({ version, kubelet, problems, resources, containers = [] }: AgentReport): Registry {
  const registry = new Registry();
  const gauge = (name: string, help: string, ...labelNames: string[]): Gauge =>
    new Gauge({ name, help, labelNames, registers: [registry] });

  gauge("devplugd_build_info", "The agent's version.", "version").set({ version }, 1);
  gauge("devplugd_kubelet_connected", "1 while kubelet's socket is connected.").set(Number(kubelet.connected));
  gauge("process_resident_memory_bytes", "The agent's resident memory.").set(residentBytes() ?? Number.NaN);
  gauge("process_start_time_seconds", "When the agent started.").set(performance.timeOrigin / 1000);
  const { user, system } = process.cpuUsage();
  new Counter({ name: "process_cpu_seconds_total", help: "The agent's CPU time.", registers: [registry] }).inc(
    (user + system) / 1e6,
  );
  const devices = gauge("devplugd_devices", "Devices by health.", "resource", "health");
  const replicas = gauge(
    "devplugd_replicas",
    "Replicas by health; the healthy ones are allocatable.",
    "resource",
    "health",
  );
  const state = gauge("devplugd_registration_state", "1 for the state that a resource is in.", "resource", "state");
  const backoff = gauge("devplugd_backoff_seconds", "The delay before the next try to register.", "resource");
  const held = gauge(
    "devplugd_held_replicas",
    "Replicas that are allocated to a container.",
    "resource",
    "device",
    "namespace",
    "pod",
    "container",
  );
  const problemCounts = gauge(
    "devplugd_problems",
    "Current problems; `devplugd status` has their text.",
    "resource",
    "topic",
  );

  const withoutDevice = gauge(
    "devplugd_containers_without_device",
    "1 for a container that does not have the device that was allocated to it.",
    ...["resource", "namespace", "pod", "container", "state"],
  );
  for (const { reason: _, ...labels } of containers) withoutDevice.set(labels, 1);
  for (const { topic } of problems) problemCounts.inc({ resource: "", topic });
  for (const report of resources) {
    const resource = report.name;
    for (const health of ["healthy", "unhealthy"]) {
      const alike = report.devices.filter(({ healthy }) => healthy === (health === "healthy"));
      devices.set({ resource, health }, alike.length);
      replicas.set({ resource, health }, countReplicas(alike));
    }
    for (const name of STATES) state.set({ resource, state: name }, Number(name === report.state));
    backoff.set({ resource }, report.backoffSeconds);
    for (const { topic } of report.problems) problemCounts.inc({ resource, topic });
    for (const { id, holders } of report.devices) {
      for (const { namespace, pod, container } of holders)
        held.inc({ resource, device: printable(id), namespace, pod, container });
    }
  }
  return registry;
}
