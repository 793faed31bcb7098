// OPC UA's messages on TCP (Part 6, sections 6.7 and 7.1), under the security policy None.

import { printable } from "../../../runtime/text.ts";
import { NULL, Reader, string, uint32 } from "./binary.ts";
import { type Channel, statusText } from "./services.ts";

const POLICY_NONE = "http://opcfoundation.org/UA/SecurityPolicy#None";
const HEADER_BYTES = 8;
const MAX_CHUNK_BYTES = 65_535;
/** The most that one connection may receive. */
const MAX_BYTES = 1024 * 1024;
const MAX_CHUNKS = 256;

export interface Message {
  readonly type: string;
  readonly body: Buffer;
}

export function hello(url: string): Buffer {
  const [version, chunkSize, chunkCount] = [uint32(0), uint32(MAX_CHUNK_BYTES), uint32(MAX_CHUNKS)];
  return frame("HEL", version, chunkSize, chunkSize, uint32(MAX_BYTES), chunkCount, string(url));
}

/** The first message on a channel, which has no ID yet. Each is one chunk, so its sequence number is its ID too. */
export function opening(body: Buffer): Buffer {
  const [certificate, thumbprint] = [NULL, NULL];
  return frame("OPN", uint32(0), string(POLICY_NONE), certificate, thumbprint, uint32(1), uint32(1), body);
}

export function onChannel(type: "MSG" | "CLO", { id, token }: Channel, sequence: number, body: Buffer): Buffer {
  return frame(type, uint32(id), uint32(token), uint32(sequence), uint32(sequence), body);
}

function frame(type: string, ...parts: readonly Buffer[]): Buffer {
  const content = Buffer.concat(parts);
  return Buffer.concat([Buffer.from(`${type}F`), uint32(HEADER_BYTES + content.length), content]);
}

/** Joins chunks into messages, and throws for those that report an error. */
export async function* readMessages(stream: AsyncIterable<Buffer>): AsyncGenerator<Message, void> {
  let parts: Buffer[] = [];
  for await (const chunk of readChunks(stream)) {
    const [type, place] = [chunk.toString("latin1", 0, 3), chunk.toString("latin1", 3, 4)];
    const reader = new Reader(chunk.subarray(HEADER_BYTES));
    if (type === "OPN") {
      const [_channel, _policy] = [reader.uint32(), reader.string()];
      const [_certificate, _thumbprint, _sequence] = [reader.string(), reader.string(), reader.bytes(8)];
    } else if (type === "MSG") {
      const [_channelAndToken, _sequence] = [reader.bytes(8), reader.bytes(8)];
    }
    if (type === "ERR" || place === "A") {
      const [status, reason] = [statusText(reader.uint32()), printable(reader.string().slice(0, 200))];
      throw new Error(`it refuses with ${status}${reason && `: ${reason}`}`);
    }
    parts.push(reader.rest());
    if (parts.length > MAX_CHUNKS) throw new Error(`the reply has more than ${MAX_CHUNKS} chunks`);
    if (place === "C") continue;
    yield { type, body: Buffer.concat(parts) };
    parts = [];
  }
}

async function* readChunks(stream: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let pending = Buffer.alloc(0);
  let received = 0;
  for await (const data of stream) {
    received += data.length;
    if (received > MAX_BYTES) throw new Error(`the reply exceeds ${MAX_BYTES / 1024 / 1024} MiB`);
    pending = Buffer.concat([pending, data]);
    while (pending.length >= HEADER_BYTES) {
      if (!/^(ACK|ERR|OPN|MSG)[FCA]$/.test(pending.toString("latin1", 0, 4)))
        throw new Error("the reply is not OPC UA");
      const size = pending.readUInt32LE(4);
      if (size < HEADER_BYTES || size > MAX_CHUNK_BYTES) throw new Error(`the reply has a chunk of ${size} bytes`);
      if (pending.length < size) break;
      yield pending.subarray(0, size);
      pending = pending.subarray(size);
    }
  }
}
