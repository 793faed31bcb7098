// The floor that the benchmarks compare with: a Connect device plugin that does nothing else. It is not a product.
// Usage: baseline RESOURCES DIRECTORY [DEVICE_PLUGINS]. Each resource offers one device per file in DIRECTORY.

import { readdirSync, rmSync, statSync, watch } from "node:fs";
import { createServer, type Http2Server } from "node:http2";
import { connect } from "node:net";
import { join } from "node:path";
import { createClient } from "@connectrpc/connect";
import { connectNodeAdapter, createGrpcTransport } from "@connectrpc/connect-node";
import { DevicePlugin, Registration } from "../../src/rpc/gen/deviceplugin/v1beta1_pb.ts";

const [amount = "1", devices = "", plugins = "/var/lib/kubelet/device-plugins"] = process.argv.slice(2);
const servers: Http2Server[] = [];
let kubeletMadeAt = 0;
let changed = Promise.withResolvers<void>();

const handler = connectNodeAdapter({
  routes: (router) =>
    router.service(DevicePlugin, {
      getDevicePluginOptions: () => ({}),
      async *listAndWatch(_, { signal }) {
        const ended = new Promise((resolve) => signal.addEventListener("abort", resolve));
        while (!signal.aborted) {
          const next = changed.promise;
          yield { devices: readdirSync(devices).map((ID) => ({ ID, health: "Healthy" })) };
          await Promise.race([next, ended]);
        }
      },
      allocate: ({ containerRequests }) => ({
        containerResponses: containerRequests.map(({ devicesIds }) => ({
          devices: devicesIds.map((id) => ({
            hostPath: join(devices, id),
            containerPath: join(devices, id),
            permissions: "rw",
          })),
        })),
      }),
    }),
});

function wakeStreams(): void {
  changed.resolve();
  changed = Promise.withResolvers();
}

function register(): void {
  const madeAt = statSync(join(plugins, "kubelet.sock"), { throwIfNoEntry: false })?.mtimeMs;
  if (madeAt === undefined || madeAt === kubeletMadeAt) return;
  kubeletMadeAt = madeAt;
  wakeStreams();
  for (const server of servers.splice(0)) server.close();
  const nodeOptions = { createConnection: () => connect(join(plugins, "kubelet.sock")) };
  const kubelet = createClient(Registration, createGrpcTransport({ baseUrl: "http://localhost", nodeOptions }));
  for (let index = 0; index < Number(amount); index++) {
    const endpoint = `baseline-${index}.sock`;
    const request = { version: "v1beta1", endpoint, resourceName: `baseline.test/r${index}` };
    // Kubelet's socket appears a moment before it listens.
    const attempt = (triesLeft: number): void =>
      void kubelet.register(request).catch(() => triesLeft > 0 && setTimeout(attempt, 2, triesLeft - 1));
    rmSync(join(plugins, endpoint), { force: true });
    servers.push(createServer(handler).listen(join(plugins, endpoint), () => attempt(10)));
  }
}

watch(devices, wakeStreams);
watch(plugins, (_, name) => {
  if (name !== "kubelet.sock") return;
  register();
  // Bun drops the creation's event when it follows the deletion's closely.
  for (const delayMs of [1, 3]) setTimeout(register, delayMs);
});
register();
