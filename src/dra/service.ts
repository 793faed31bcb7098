import type { ConnectRouter, HandlerContext } from "@connectrpc/connect";
import { DRAPlugin as DraV1 } from "../rpc/gen/dra/v1_pb.ts";
import { DRAPlugin as DraV1beta1 } from "../rpc/gen/dra/v1beta1_pb.ts";
import { DRAResourceHealth as HealthV1 } from "../rpc/gen/drahealth/v1_pb.ts";
import { HealthStatus, DRAResourceHealth as HealthV1alpha1 } from "../rpc/gen/drahealth/v1alpha1_pb.ts";
import { Registration } from "../rpc/gen/pluginregistration/v1_pb.ts";
import { streamSignal } from "../rpc/server.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Latest } from "../runtime/latest.ts";
import type { Health } from "./health.ts";
import type { ClaimRef, PreparedDevice } from "./preparer.ts";

const SERVICES = ["v1.DRAPlugin", "v1beta1.DRAPlugin", "v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth"];

export interface DriverService {
  readonly driver: string;
  readonly node: string;
  readonly health: Latest<Health>;
  notified(refusal: string | undefined): void;
  prepare(claim: ClaimRef): Promise<PreparedDevice[]>;
  unprepare(claim: ClaimRef): Promise<void>;
}

/** Adds the services that kubelet calls on a DRA driver. Each claim succeeds or fails on its own. */
export function addDriverRoutes(router: ConnectRouter, service: DriverService): void {
  router.service(Registration, {
    getInfo: () => ({ type: "DRAPlugin", name: service.driver, supportedVersions: SERVICES }),
    notifyRegistrationStatus({ pluginRegistered, error }) {
      service.notified(pluginRegistered ? undefined : error);
      return {};
    },
  });

  const plugin = {
    nodePrepareResources: ({ claims }: { claims: ClaimRef[] }) =>
      answerEach(claims, async (claim) => ({ devices: await service.prepare(claim) })),
    nodeUnprepareResources: ({ claims }: { claims: ClaimRef[] }) =>
      answerEach(claims, (claim) => service.unprepare(claim).then(() => ({}))),
  };
  router.service(DraV1, plugin).service(DraV1beta1, plugin);

  const health = {
    async *nodeWatchResources(_: unknown, context: HandlerContext) {
      for await (const reasons of service.health.values(streamSignal(context))) {
        const lastUpdatedTime = BigInt(Math.floor(Date.now() / 1000));
        yield {
          devices: Array.from(reasons, ([deviceName, unhealthyReason]) => ({
            device: { poolName: service.node, deviceName },
            health: Number(unhealthyReason === undefined ? HealthStatus.HEALTHY : HealthStatus.UNHEALTHY),
            message: unhealthyReason,
            lastUpdatedTime,
          })),
        };
      }
    },
  };
  router.service(HealthV1, health).service(HealthV1alpha1, health);
}

async function answerEach<Reply>(
  claims: readonly ClaimRef[],
  answer: (claim: ClaimRef) => Promise<Reply>,
): Promise<{ claims: Record<string, Reply | { error: string }> }> {
  const replies = claims.map(
    async (claim) => [claim.uid, await answer(claim).catch((error: unknown) => ({ error: messageOf(error) }))] as const,
  );
  return { claims: Object.fromEntries(await Promise.all(replies)) };
}
