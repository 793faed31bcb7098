import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";

// The stand-in speaks through grpc-js and the agent through Connect, so the two ends cannot share a transport bug.

type Method<Input extends DescMessage, Output extends DescMessage> = DescMethod & { input: Input; output: Output };

export function openClient(socketPath: string, authority = "localhost"): grpc.Client {
  return new grpc.Client(`unix://${socketPath}`, grpc.credentials.createInsecure(), {
    "grpc.default_authority": authority,
    // Otherwise a new client inherits the connection, or the backoff, of the last one on that path.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
  });
}

export function call<Input extends DescMessage, Output extends DescMessage>(
  client: grpc.Client,
  method: Method<Input, Output>,
  request: MessageInitShape<Input>,
): Promise<MessageShape<Output>> {
  return new Promise((resolve, reject) => {
    client.makeUnaryRequest(
      pathOf(method),
      encoder<Input>(method.input),
      decoder<Output>(method.output),
      request,
      (error, reply) => (reply ? resolve(reply) : reject(error)),
    );
  });
}

export function openStream<Input extends DescMessage, Output extends DescMessage>(
  client: grpc.Client,
  method: Method<Input, Output>,
  request: MessageInitShape<Input>,
): grpc.ClientReadableStream<MessageShape<Output>> {
  return client.makeServerStreamRequest(
    pathOf(method),
    encoder<Input>(method.input),
    decoder<Output>(method.output),
    request,
  );
}

export function handle<Input extends DescMessage, Output extends DescMessage>(
  server: grpc.Server,
  method: Method<Input, Output>,
  answer: (request: MessageShape<Input>) => Promise<MessageInitShape<Output>>,
): void {
  const handler: grpc.handleUnaryCall<MessageShape<Input>, MessageInitShape<Output>> = ({ request }, reply) => {
    answer(request).then((response) => reply(null, response), reply);
  };
  server.register(pathOf(method), handler, encoder<Output>(method.output), decoder<Input>(method.input), "unary");
}

export function serve(socketPath: string, addHandlers: (server: grpc.Server) => void): Promise<grpc.Server> {
  const server = new grpc.Server();
  addHandlers(server);
  return new Promise((resolve, reject) => {
    server.bindAsync(`unix://${socketPath}`, grpc.ServerCredentials.createInsecure(), (error) =>
      error ? reject(error) : resolve(server),
    );
  });
}

export function pathOf(method: DescMethod): string {
  return `/${method.parent.typeName}/${method.name}`;
}

function encoder<Desc extends DescMessage>(schema: Desc): (message: MessageInitShape<Desc>) => Buffer {
  return (message) => Buffer.from(toBinary(schema, create(schema, message)));
}

function decoder<Desc extends DescMessage>(schema: Desc): (bytes: Buffer) => MessageShape<Desc> {
  return (bytes) => fromBinary(schema, bytes);
}
