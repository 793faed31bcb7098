import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import { DiscoverRequestSchema, DiscoverResponseSchema, Registration } from "../rpc/gen/discovery/v0_pb.ts";
import { call, openClient } from "../standin/grpc.ts";
import { eventually } from "./eventually.ts";
import { afterTest } from "./fixtures.ts";

export const EXAMPLE_HANDLER = join(import.meta.dir, "../../examples/file-handler.ts");

/** Registers a handler, with the `:authority` header that Akri's own handlers send. */
export function register(directory, registration) {
  const client = openClient(join(directory, "agent-registration.sock"), "[::1]:50051");
  return call(client, Registration.method.registerDiscoveryHandler, registration).finally(() => client.close());
}

/** A scriptable discovery handler on grpc-js. `outside` maps a path as the agent sees it to this process's path. */
export class TestHandler {
  /** The Discover requests received, as `{ details, properties }` with bytes decoded to text. */
  requests = [];
  calls = new Set();
  /** The devices that a new Discover stream is sent; undefined sends nothing. */
  devices = undefined;
  onCall = (stream) => this.devices && stream.write(this.devices);

  constructor(
    directory,
    { name = "sensors", socket = name, network = false, shared = false, outside = (path) => path } = {},
  ) {
    Object.assign(this, { directory, name, network, shared, outside, endpoint: join(directory, `${socket}.sock`) });
    afterTest(() => this.stop());
  }

  async listen() {
    this.server = new grpc.Server();
    this.server.register(
      "/v0.DiscoveryHandler/Discover",
      (stream) => this.accept(stream),
      encode,
      decode,
      "serverStream",
    );
    mkdirSync(this.outside(this.directory), { recursive: true });
    if (!this.network) rmSync(this.outside(this.endpoint), { force: true });
    const address = this.network ? "127.0.0.1:0" : `unix://${this.outside(this.endpoint)}`;
    const port = await new Promise((resolve, reject) => {
      this.server.bindAsync(address, grpc.ServerCredentials.createInsecure(), (error, port) =>
        error ? reject(error) : resolve(port),
      );
    });
    if (this.network) this.endpoint = `http://127.0.0.1:${port}`;
  }

  register() {
    const { name, endpoint, shared, network } = this;
    return eventually(() =>
      register(this.outside(this.directory), { name, endpoint, shared, endpointType: Number(network) }),
    );
  }

  async start(devices) {
    this.devices = devices;
    await this.listen();
    await this.register();
    return this;
  }

  /** A device may be given as its ID alone, and a whole list as bytes. */
  send(devices) {
    this.devices = devices;
    for (const stream of this.calls) stream.write(devices);
  }

  stop() {
    this.server?.forceShutdown();
  }

  private accept(stream) {
    const { discoveryDetails: details, discoveryProperties } = stream.request;
    const properties = Object.entries(discoveryProperties).map(([name, { vec }]) => [
      name,
      Buffer.from(vec).toString(),
    ]);
    this.requests.push({ details, properties: Object.fromEntries(properties) });
    this.calls.add(stream);
    stream.on("close", () => this.calls.delete(stream));
    this.onCall(stream);
  }
}

function encode(list) {
  if (Buffer.isBuffer(list)) return list;
  const devices = list.map((one) => (typeof one === "string" ? { id: one } : one));
  return Buffer.from(toBinary(DiscoverResponseSchema, create(DiscoverResponseSchema, { devices })));
}

function decode(bytes) {
  return fromBinary(DiscoverRequestSchema, bytes);
}
