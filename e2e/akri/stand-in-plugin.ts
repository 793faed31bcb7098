import { once } from "node:events";
import { createServer } from "node:net";
import { openChannel } from "../../src/rpc/client.ts";
import { DevicePlugin, Registration } from "../../src/rpc/gen/deviceplugin/v1beta1_pb.ts";
import { routesOf } from "../../src/rpc/routes.ts";
import { GrpcServer } from "../../src/rpc/server.ts";
import { type Cluster, DEVICE_PLUGINS } from "../rig/cluster.ts";

/** Offers an Instance's first slot, as Akri's own plugin would, until the function that it gives is called. */
export async function standInForAkri(cluster: Cluster, instance: string): Promise<() => Promise<void>> {
  const [endpoint, resourceName, slot] = [`${instance}-1700000000.sock`, `akri.sh/${instance}`, `${instance}-0`];
  const plugin = new GrpcServer(
    routesOf(DevicePlugin, {
      getDevicePluginOptions: () => ({}),
      async *listAndWatch(_, _peer, ended) {
        yield { devices: [{ ID: slot, health: "Healthy" }] };
        await once(ended, "abort");
      },
      allocate: () => ({ containerResponses: [{}] }),
    }),
  );
  const listener = createServer((socket) => plugin.accept(socket));
  await once(listener.listen(cluster.path(`${DEVICE_PLUGINS}/${endpoint}`)), "listening");
  const kubelet = await openChannel(cluster.path(`${DEVICE_PLUGINS}/kubelet.sock`));
  await kubelet.call(Registration.method.register, { version: "v1beta1", endpoint, resourceName });
  kubelet.close();
  await cluster.untilHeld(resourceName, [slot]);
  return () => {
    listener.close();
    return plugin.hangUp();
  };
}
