import { hostname } from "node:os";
import { CONTROLLER_RATE, Controller } from "../akri/controller/controller.ts";
import { CONTROLLER_LEASE } from "../akri/manifests.ts";
import { KubeClient } from "../kube/client.ts";
import { credentialsFrom } from "../kube/credentials.ts";
import { Election } from "../kube/leader.ts";
import type { ListenAddress } from "../model/listen-address.ts";
import { systemClock as clock } from "../runtime/clock.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import { createLog, type LogFormat, type LogLevel } from "../runtime/log.ts";
import { Problems } from "../runtime/problems.ts";
import { ServiceManager } from "../runtime/systemd.ts";
import { serveHttp } from "../status/serve-http.ts";
import { VERSION } from "../version.ts";
import type { ExitStatus } from "./output.ts";

interface Options {
  readonly kubeconfig?: string;
  readonly namespace: string;
  readonly nodeGracePeriod: number;
  readonly listen?: ListenAddress;
  readonly logLevel: LogLevel;
  readonly logFormat: LogFormat;
}

/** Runs until SIGTERM or SIGINT. Bad credentials end it at once; an unreachable API server is retried forever. */
export async function akriController(options: Options): Promise<ExitStatus> {
  const credentials = credentialsFrom(() => options.kubeconfig);
  const { server } = await credentials.access().catch((error: unknown) => {
    throw new InputError(messageOf(error));
  });
  const stopSignal = new Promise<string>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => resolve(signal));
  });
  const log = createLog({ level: options.logLevel, format: options.logFormat });
  const problems = new Problems(log);
  const systemd = new ServiceManager(clock, problems);
  const metrics = async (): Promise<Response> =>
    (await import("../akri/controller/metrics.ts")).metricsResponse(election.work?.brokerPods());
  const http = options.listen && serveHttp(options.listen, { "/metrics": metrics });

  log("info", "starting", { version: VERSION, server });
  const nodeGraceMs = options.nodeGracePeriod * 1000;
  const election: Election<Controller> = new Election({
    client: new KubeClient(credentials, clock),
    clock,
    log,
    problems,
    lease: { namespace: options.namespace, name: CONTROLLER_LEASE },
    identity: `${hostname()}_${crypto.randomUUID()}`,
    lead: () =>
      new Controller({
        client: new KubeClient(credentials, clock, { rate: CONTROLLER_RATE }),
        clock,
        log,
        nodeGraceMs,
      }),
  });
  systemd.feedWatchdog();
  await systemd.ready();

  log("info", "stopping", { cause: await stopSignal });
  systemd.close();
  await Promise.all([election.stop(), http?.stop(true)]);
  return 0;
}
