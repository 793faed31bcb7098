import { once } from "node:events";
import { connect } from "node:http2";
import { create, toBinary } from "@bufbuild/protobuf";
import { type Cluster, DEVICE_PLUGINS } from "../../e2e/rig/cluster.ts";
import { cpuSecondsOf, REST_MS, usageOf } from "../../e2e/rig/usage.ts";
import { AllocateRequestSchema } from "../../src/rpc/gen/deviceplugin/v1beta1_pb.ts";
import { dial } from "../../src/runtime/unix-socket.ts";
import { type Bench, inTurn, medianMs, memory, percentile, repeat, report } from "./figures.ts";
import { timeHotPlug, timeKubeletRestart } from "./recovery.ts";
import type { Subject } from "./subjects.ts";

const SETTLE_SECONDS = 30;
const IDLE_SECONDS = 90;

/** One call at a time on one connection, as kubelet makes them. The client is bare HTTP/2, to add little of its own. */
export async function timeAllocates(cluster: Cluster, subject: Subject, calls: number): Promise<number[]> {
  const socket = await dial(cluster.path(`${DEVICE_PLUGINS}/${subject.socket()}`));
  const session = connect("http://localhost", { createConnection: () => socket });
  const containerRequests = [{ devicesIds: (await cluster.held(subject.resource())).slice(0, 1) }];
  const message = toBinary(AllocateRequestSchema, create(AllocateRequestSchema, { containerRequests }));
  const frame = Buffer.concat([Buffer.of(0, 0, 0, 0, message.length), message]);
  const headers = { ":method": "POST", ":path": "/v1beta1.DevicePlugin/Allocate", "content-type": "application/grpc" };
  const times = await repeat(calls, async () => {
    const start = performance.now();
    const [trailers] = await once(session.request(headers).end(frame).resume(), "trailers");
    if (trailers["grpc-status"] !== "0") throw new Error(`Allocate failed: ${trailers["grpc-message"]}`);
    return performance.now() - start;
  });
  session.destroy();
  return times;
}

export const allocate: Bench = async (cluster, subjects) => {
  // The first pass only warms up this process, whose JIT compilation would slow the first subject.
  const [, results = []] = await repeat(2, () =>
    inTurn(subjects, async (subject) => {
      await subject.start(1);
      return timeAllocates(cluster, subject, 5000);
    }),
  );
  report(
    "Allocate, median / 99th percentile, ms",
    ...results.map((times) => [0.5, 0.99].map((share) => percentile(times, share).toFixed(2)).join(" / ")),
  );
};

export const idle: Bench = async (cluster, subjects) => {
  for (const subject of subjects) await subject.start(10);
  await Bun.sleep(SETTLE_SECONDS * 1000);
  const before = subjects.map(({ unit }) => cpuSecondsOf(cluster, unit));
  await Bun.sleep(IDLE_SECONDS * 1000);
  const used = subjects.map(({ unit }, index) => cpuSecondsOf(cluster, unit) - (before[index] ?? 0));
  report(
    "Idle with 10 resources, share of a core",
    ...used.map((seconds) => `${((100 * seconds) / IDLE_SECONDS).toFixed(3)} %`),
  );
  const usages = await inTurn(subjects, ({ unit }) => usageOf(cluster, unit));
  report("Idle with 10 resources, resident / private MiB", ...usages.map(memory));
};

export const leaks: Bench = async (cluster, subjects) => {
  for (const subject of subjects) await subject.start(1);
  const tenths = await repeat(10, async () => {
    for (const subject of subjects) await timeAllocates(cluster, subject, 10_000);
    await repeat(100, async () => {
      await cluster.systemctl("restart", "kubelet");
      for (const subject of subjects) await subject.untilHeld(1);
    });
    await Bun.sleep(REST_MS);
    return Promise.all(subjects.map(({ unit }) => usageOf(cluster, unit)));
  });
  report("After 10,000 Allocates and 100 kubelet restarts, MiB", ...(tenths[0] ?? []).map(memory));
  report("After 100,000 Allocates and 1,000 kubelet restarts, MiB", ...(tenths[9] ?? []).map(memory));
  for (const subject of subjects) await subject.stop();
};

export const scale: Bench = async (cluster, subjects) => {
  for (const devices of [1000, 10_000]) {
    const results = await inTurn(subjects, async (subject) => {
      await subject.start(1, devices);
      await Bun.sleep(REST_MS);
      const usage = await usageOf(cluster, subject.unit);
      const restarts = await repeat(3, () => timeKubeletRestart(cluster, subject, 1, devices));
      return { usage, restarts, plugs: await repeat(3, () => timeHotPlug(cluster, subject, devices)) };
    });
    report(`${devices} devices: new kubelet.sock to list held`, ...results.map(({ restarts }) => medianMs(restarts)));
    report(`${devices} devices: one more appears to list held`, ...results.map(({ plugs }) => medianMs(plugs)));
    report(`${devices} devices: resident / private MiB`, ...results.map(({ usage }) => memory(usage)));
  }
};
