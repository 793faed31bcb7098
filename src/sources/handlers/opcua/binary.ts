// The few built-in types of OPC UA's binary encoding (Part 6, section 5.2) that FindServers needs.

export const NULL = uint32(0xffffffff);

export function uint32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value);
  return bytes;
}

export function string(text: string): Buffer {
  return Buffer.concat([uint32(Buffer.byteLength(text)), Buffer.from(text)]);
}

/** A numeric ID in namespace 0, in the four-byte form. */
export function nodeId(id: number): Buffer {
  return Buffer.of(1, 0, id & 0xff, id >> 8);
}

/** In steps of 100 ns since 1601. */
export function dateTime(date: Date): Buffer {
  const bytes = Buffer.alloc(8);
  bytes.writeBigInt64LE(BigInt(date.getTime() - Date.UTC(1601, 0)) * 10_000n);
  return bytes;
}

/** Checks every length against the bytes that are left, so no reply can make it allocate or loop beyond its size. */
export class Reader {
  private offset = 0;

  constructor(private readonly buffer: Buffer) {}

  bytes(length: number): Buffer {
    if (length > this.buffer.length - this.offset) throw new Error("the reply is cut short");
    this.offset += length;
    return this.buffer.subarray(this.offset - length, this.offset);
  }

  rest(): Buffer {
    return this.bytes(this.buffer.length - this.offset);
  }

  byte(): number {
    return this.bytes(1).readUInt8();
  }

  uint32(): number {
    return this.bytes(4).readUInt32LE();
  }

  /** Also skips a ByteString. Null reads as empty. */
  string(): string {
    return this.bytes(this.length()).toString();
  }

  /** `item` must read at least one byte. */
  array<T>(item: () => T): T[] {
    const items: T[] = [];
    for (let left = this.length(); left > 0; left--) items.push(item());
    return items;
  }

  localizedText(): string {
    const present = this.byte();
    if (present & 1) this.string();
    return present & 2 ? this.string() : "";
  }

  /** The number, for a numeric ID in namespace 0. */
  nodeId(): number | undefined {
    const form = this.byte();
    if (form === 0) return this.byte();
    if (form > 5) throw new Error("the reply has a malformed NodeId");
    const namespace = form === 1 ? this.byte() : this.bytes(2).readUInt16LE();
    if (form <= 2) {
      const id = form === 1 ? this.bytes(2).readUInt16LE() : this.uint32();
      return namespace === 0 ? id : undefined;
    }
    this.bytes(form === 4 ? 16 : this.length());
    return undefined;
  }

  skipExtensionObject(): void {
    this.nodeId();
    if (this.byte() !== 0) this.string();
  }

  /** Each bit of the first byte announces a field, and the last field is another DiagnosticInfo. */
  skipDiagnosticInfo(): void {
    for (let present = 0x40; present & 0x40; ) {
      present = this.byte();
      for (const index of [0x01, 0x02, 0x04, 0x08]) if (present & index) this.uint32();
      if (present & 0x10) this.string();
      if (present & 0x20) this.uint32();
    }
  }

  private length(): number {
    return Math.max(0, this.bytes(4).readInt32LE());
  }
}
