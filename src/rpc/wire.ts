// gRPC's framing, for the two kinds of call that kubelet and Akri use: unary, and a stream of replies.
// Connect does far more, and the agent would pay for that in CPU time and memory: see docs/performance.md.

import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { messageOf } from "../runtime/errors.ts";
import { RpcError } from "./status.ts";

export const CONTENT_TYPE = "application/grpc";

/** A byte that says whether the message is compressed, and four for its length. */
const PREFIX_BYTES = 5;

export class MessageTooLarge extends RpcError {
  constructor(maxBytes: number) {
    super("ResourceExhausted", `a message is larger than ${maxBytes} bytes`);
  }
}

export function pathOf(method: DescMethod): string {
  return `/${method.parent.typeName}/${method.name}`;
}

export function encode<Schema extends DescMessage>(schema: Schema, message: MessageInitShape<Schema>): Buffer {
  const bytes = toBinary(schema, create(schema, message));
  const frame = Buffer.alloc(PREFIX_BYTES + bytes.length);
  frame.writeUInt32BE(bytes.length, 1);
  frame.set(bytes, PREFIX_BYTES);
  return frame;
}

export function decode<Schema extends DescMessage>(schema: Schema, bytes: Uint8Array): MessageShape<Schema> {
  try {
    return fromBinary(schema, bytes);
  } catch (error) {
    throw new RpcError("Internal", `a message is no ${schema.name}: ${messageOf(error)}`);
  }
}

/** Cuts a stream's bytes into messages. One that is too large is refused by its prefix, before it is held. */
export class Deframer {
  private chunks: Buffer[] = [];
  private held = 0;
  /** Joining the chunks waits for this many bytes, or a message in many pieces would be copied for each. */
  private needed = PREFIX_BYTES;

  constructor(private readonly maxBytes: number) {}

  get isMidMessage(): boolean {
    return this.held > 0;
  }

  /** The messages that this chunk completes. */
  push(chunk: Buffer): Buffer[] {
    this.chunks.push(chunk);
    this.held += chunk.length;
    if (this.held < this.needed) return [];

    const messages: Buffer[] = [];
    let rest = this.chunks.length === 1 ? chunk : Buffer.concat(this.chunks);
    for (this.needed = this.frameBytes(rest); rest.length >= this.needed; this.needed = this.frameBytes(rest)) {
      messages.push(rest.subarray(PREFIX_BYTES, this.needed));
      rest = rest.subarray(this.needed);
    }
    this.chunks = rest.length > 0 ? [rest] : [];
    this.held = rest.length;
    return messages;
  }

  /** How long the frame at the start of `bytes` is, as far as they tell. */
  private frameBytes(bytes: Buffer): number {
    if (bytes.length < PREFIX_BYTES) return PREFIX_BYTES;
    if (bytes[0] !== 0) throw new RpcError("Internal", "a message is compressed, which was not agreed");
    const length = bytes.readUInt32BE(1);
    if (length > this.maxBytes) throw new MessageTooLarge(this.maxBytes);
    return PREFIX_BYTES + length;
  }
}
