import { once } from "node:events";
import { createServer } from "node:net";
import { createClient } from "@connectrpc/connect";
import { openChannel } from "../../src/rpc/client.ts";
import { DevicePlugin, Registration } from "../../src/rpc/gen/deviceplugin/v1beta1_pb.ts";
import { GrpcServer, streamSignal } from "../../src/rpc/server.ts";
import { type Cluster, DEVICE_PLUGINS } from "../rig/cluster.ts";

/** Offers an Instance's first slot, as Akri's own plugin would. Returns a function that stops it. */
export async function standInForAkri(cluster: Cluster, instance: string): Promise<() => Promise<void>> {
  const [endpoint, resourceName, slot] = [`${instance}-1700000000.sock`, `akri.sh/${instance}`, `${instance}-0`];
  const plugin = new GrpcServer((router) =>
    router.service(DevicePlugin, {
      getDevicePluginOptions: () => ({}),
      async *listAndWatch(_, context) {
        yield { devices: [{ ID: slot, health: "Healthy" }] };
        await once(streamSignal(context), "abort");
      },
      allocate: () => ({ containerResponses: [{}] }),
    }),
  );
  const listener = createServer((socket) => plugin.accept(socket));
  await once(listener.listen(cluster.path(`${DEVICE_PLUGINS}/${endpoint}`)), "listening");
  const kubelet = await openChannel(cluster.path(`${DEVICE_PLUGINS}/kubelet.sock`));
  await createClient(Registration, kubelet.transport).register({ version: "v1beta1", endpoint, resourceName });
  kubelet.close();
  await cluster.untilHeld(resourceName, [slot]);
  return () => {
    listener.close();
    return plugin.hangUp();
  };
}
