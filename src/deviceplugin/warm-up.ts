import { createClient } from "@connectrpc/connect";
import { NO_EDITS } from "../model/device.ts";
import type { Resource } from "../model/resource.ts";
import { openChannel } from "../rpc/client.ts";
import { DevicePlugin, Registration } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { GrpcServer } from "../rpc/server.ts";
import type { Clock } from "../runtime/clock.ts";
import { Latest } from "../runtime/latest.ts";
import { listen } from "../runtime/unix-socket.ts";
import type { EndpointEvents } from "./host.ts";
import { API_VERSION, addPluginRoutes } from "./service.ts";

const LIMIT_MS = 5000;

const PLACEHOLDER: Resource = {
  name: "devplugd.io/warm-up",
  socket: "",
  route: "direct",
  checkBeforeStart: false,
  devices: [],
  slots: new Map(),
  allocate: () => NO_EDITS,
};

const IGNORED: EndpointEvents = {
  streamOpened: () => ({ listSent() {}, ended() {} }),
  closedBeforeList() {},
  refused() {},
};

/**
 * Makes the calls of one registration against a server of its own, on `path`. The first use of HTTP/2 and Connect loads
 * and compiles them, which at a boot can take longer than kubelet waits.
 */
export async function warmUp(path: string, clock: Clock): Promise<void> {
  const server = new GrpcServer((router) => {
    addPluginRoutes(router, { resource: new Latest(PLACEHOLDER), events: IGNORED, clock, onAllocate() {} });
    router.service(Registration, { register: () => ({}) });
  });
  const listener = await listen(path, (socket) => server.accept(socket));
  try {
    const channel = await openChannel(path, { signal: AbortSignal.timeout(LIMIT_MS) });
    const plugin = createClient(DevicePlugin, channel.transport);
    await createClient(Registration, channel.transport).register({ version: API_VERSION, options: {} });
    await plugin.getDevicePluginOptions({});
    for await (const _ of plugin.listAndWatch({})) break;
    channel.close();
  } finally {
    listener.close();
    await server.hangUp();
  }
}
