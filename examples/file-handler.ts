// A discovery handler. Its details name a directory, and each file there is a device. See docs/handlers.md.
import { mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import {
  type DiscoverRequest,
  DiscoverRequestSchema,
  DiscoverResponseSchema,
  RegisterDiscoveryHandlerRequest_EndpointType as EndpointType,
  RegisterDiscoveryHandlerRequestSchema,
} from "../src/rpc/gen/discovery/v0_pb.ts";

const NAME = "files";
const { DISCOVERY_HANDLERS_DIRECTORY: directory = "/var/lib/akri", POD_IP: ip, PORT: port = "10000" } = process.env;
const socket = join(directory, `${NAME}.sock`);

function findDevices(folder: string): { id: string; properties: Record<string, string> }[] {
  return readdirSync(folder).map((id) => ({
    id,
    properties: { FILE_NAME: id, FILE_TEXT: readFileSync(join(folder, id), "utf8").trim() },
  }));
}

/** Sends the whole list at once, even if it is empty, and again whenever it changes. */
function discover(call: grpc.ServerWritableStream<DiscoverRequest, Buffer>): void {
  let sent: Buffer | undefined;
  function sendIfChanged(): void {
    try {
      const devices = findDevices(call.request.discoveryDetails.trim());
      const list = Buffer.from(toBinary(DiscoverResponseSchema, create(DiscoverResponseSchema, { devices })));
      if (!sent?.equals(list)) call.write(list);
      sent = list;
    } catch (error) {
      // An empty list would say that the devices have gone. After an error they stay, and the agent calls again.
      clearInterval(timer);
      call.emit("error", { code: grpc.status.UNAVAILABLE, details: String(error) });
    }
  }
  const timer = setInterval(sendIfChanged, 500);
  call.on("cancelled", () => clearInterval(timer));
  sendIfChanged();
}

function register(): void {
  const request = create(RegisterDiscoveryHandlerRequestSchema, {
    name: NAME,
    endpoint: ip ? `http://${ip}:${port}` : socket,
    endpointType: ip ? EndpointType.NETWORK : EndpointType.UDS,
    shared: false,
  });
  const agent = new grpc.Client(`unix://${directory}/agent-registration.sock`, grpc.credentials.createInsecure());
  const bytes = Buffer.from(toBinary(RegisterDiscoveryHandlerRequestSchema, request));
  agent.makeUnaryRequest("/v0.Registration/RegisterDiscoveryHandler", asIs, asIs, bytes, (error) => {
    agent.close();
    if (error) console.error(`cannot register: ${error.details}`);
    // Registering again is harmless, and restores the endpoint if the agent has forgotten it.
    setTimeout(register, error ? 1000 : 60_000);
  });
}

function asIs(bytes: Buffer): Buffer {
  return bytes;
}

const server = new grpc.Server();
const decode = (bytes: Buffer): DiscoverRequest => fromBinary(DiscoverRequestSchema, bytes);
server.register("/v0.DiscoveryHandler/Discover", discover, asIs, decode, "serverStream");
if (!ip) {
  // A handler may start before the agent has made the directory.
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  rmSync(socket, { force: true });
}
server.bindAsync(ip ? `${ip}:${port}` : `unix://${socket}`, grpc.ServerCredentials.createInsecure(), (error) => {
  if (error) throw error;
  register();
});
