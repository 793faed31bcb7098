import { Gauge, Registry } from "prom-client";
import { CONFIGURATION_LABEL, type Dependent, hasEnded, NODE_LABEL } from "./objects.ts";

/** `brokers` is undefined on a standby. Only the leader counts Pods, so that a sum over all replicas is right. */
export async function metricsResponse(brokers: readonly Dependent[] | undefined): Promise<Response> {
  const registry = new Registry();
  const gauge = (name: string, help: string, ...labelNames: string[]): Gauge =>
    new Gauge({ name, help, labelNames, registers: [registry] });

  gauge("devplugd_akri_controller_leader", "1 while this process holds the Lease.").set(brokers ? 1 : 0);
  const count = gauge("akri_broker_pod_count", "Broker Pods that have not ended.", "configuration", "node");
  for (const pod of brokers ?? []) {
    const { [CONFIGURATION_LABEL]: configuration = "", [NODE_LABEL]: node = "" } = pod.metadata.labels ?? {};
    count.inc({ configuration, node }, hasEnded(pod) ? 0 : 1);
  }
  return new Response(await registry.metrics(), { headers: { "content-type": registry.contentType } });
}
