// Runs simulated devices as a process of their own, so that they can live in the rig's network namespace.
// Usage: run-devices.ts JSON, with { cameras, multicastOn } or { opcua: { directory, name, port } }.

import { createSocket } from "node:dgram";
import { once } from "node:events";
import { hostname } from "node:os";
import { Camera } from "./camera.ts";

const { cameras, multicastOn, opcua } = JSON.parse(process.argv[2]);

if (cameras) {
  if (hostname() !== "rig-node") throw new Error("cameras listen for multicast only inside the rig");
  const running = await Promise.all(cameras.map((options) => Camera.start(options)));
  const group = createSocket({ type: "udp4", reuseAddr: true });
  await once(group.bind(3702), "listening");
  group.addMembership("239.255.255.250", multicastOn);
  group.on("message", (probe, from) => {
    for (const camera of running) void camera.onProbe(probe, from);
  });
}

if (opcua) {
  const { startOpcuaServer } = await import("./opcua-server.ts");
  await startOpcuaServer(opcua.directory, opcua.name, opcua.port);
}

await Bun.$`systemd-notify --ready`;
