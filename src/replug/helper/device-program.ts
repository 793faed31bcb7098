// Under cgroup v2, an eBPF program decides which devices a container may open. It cannot be edited, so it is read back
// and loaded again behind a prefix that decides for the numbers that have changed.

import { ptr } from "bun:ffi";
import { closeSync } from "node:fs";
import { syscall } from "../../runtime/syscalls.ts";
import { parseNumber } from "./device-number.ts";

/** By device number, the access as letters from `rwm`. None denies it. */
export type DeviceRules = ReadonlyMap<string, string>;

const COMMANDS = { load: 5, attach: 8, detach: 9, openById: 13, info: 15, query: 16 };
const PROGRAM_TYPE_DEVICE = 15;
const ATTACH_TYPE_DEVICE = 6;
const ALLOW_MULTI = 2;
const MAX_PROGRAMS = 64;
const MAX_PROGRAM_BYTES = 1024 * 1024;

const OP = {
  load32: 0x61,
  copy: 0xbf,
  and: 0x57,
  shiftRight: 0x77,
  set: 0xb7,
  jumpUnless: 0x55,
  jumpIfAny: 0x45,
  exit: 0x95,
};
const ACCESS_BITS: Record<string, number> = { m: 1, r: 2, w: 4 };
/** An instruction without effect that ends the prefix, so that the next change can replace it. */
const END_OF_PREFIX = instruction(OP.set, 0, 0, 0, 0x64706c67);

/** Replaces the device programs of a cgroup, and returns their names. Earlier rules stay only with `adds`. */
export function overridePrograms(cgroup: number, rules: DeviceRules, adds: boolean): string[] {
  return attachedIds(cgroup).map((id) => {
    using old = descriptor(bpf("openById", [id]));
    const { code, name } = readBack(old.value);
    const wanted = withPrefix(adds ? code : withoutPrefix(code), rules);
    if (wanted.equals(code)) return name;
    using replacement = descriptor(load(wanted, name));
    // While both are attached, an access needs the consent of both. Unlike BPF_F_REPLACE, this works before Linux 5.6.
    bpf("attach", [cgroup, replacement.value, ATTACH_TYPE_DEVICE, ALLOW_MULTI]);
    bpf("detach", [cgroup, old.value, ATTACH_TYPE_DEVICE]);
    return name;
  });
}

function withoutPrefix(code: Buffer): Buffer {
  const marker = code.lastIndexOf(END_OF_PREFIX);
  return marker % 8 === 0 ? code.subarray(marker + 8) : code;
}

function withPrefix(original: Buffer, rules: DeviceRules): Buffer {
  const [context, type, access, majorNumber, minorNumber] = [1, 2, 3, 4, 5];
  const decisions = [...rules].flatMap(([number, letters]) => {
    const { isBlock, major, minor } = parseNumber(number);
    const allowed = [...letters].reduce((bits, letter) => bits | (ACCESS_BITS[letter] ?? 0), 0);
    return [
      instruction(OP.jumpUnless, type, 0, 6, isBlock ? 1 : 2),
      instruction(OP.jumpUnless, majorNumber, 0, 5, major),
      instruction(OP.jumpUnless, minorNumber, 0, 4, minor),
      instruction(OP.set, 0, 0, 0, 0),
      instruction(OP.jumpIfAny, access, 0, 1, 0xffff & ~allowed),
      instruction(OP.set, 0, 0, 0, allowed ? 1 : 0),
      instruction(OP.exit, 0, 0, 0, 0),
    ];
  });
  return Buffer.concat([
    // struct bpf_cgroup_dev_ctx has the access and the type in one word, then the major and the minor number.
    instruction(OP.load32, type, context, 0, 0),
    instruction(OP.copy, access, type, 0, 0),
    instruction(OP.and, type, 0, 0, 0xffff),
    instruction(OP.shiftRight, access, 0, 0, 16),
    instruction(OP.load32, majorNumber, context, 4, 0),
    instruction(OP.load32, minorNumber, context, 8, 0),
    ...decisions,
    END_OF_PREFIX,
    original,
  ]);
}

function instruction(op: number, target: number, source: number, offset: number, immediate: number): Buffer {
  const bytes = Buffer.from([op, (source << 4) | target, 0, 0, 0, 0, 0, 0]);
  bytes.writeInt16LE(offset, 2);
  bytes.writeInt32LE(immediate, 4);
  return bytes;
}

function attachedIds(cgroup: number): number[] {
  const ids = Buffer.allocUnsafeSlow(MAX_PROGRAMS * 4);
  const attributes = struct([cgroup, ATTACH_TYPE_DEVICE, 0, 0, ids, MAX_PROGRAMS]);
  call("query", attributes);
  return Array.from({ length: attributes.readUInt32LE(24) }, (_, index) => ids.readUInt32LE(index * 4));
}

function readBack(program: number): { code: Buffer; name: string } {
  const code = Buffer.alloc(MAX_PROGRAM_BYTES);
  // struct bpf_prog_info: the length of the translated instructions at 20, their buffer at 32, and the name at 64.
  const info = struct([0, 0, 0, 0, 0, code.length, 0, 0, code]);
  bpf("info", [program, 80, info]);
  const length = info.readUInt32LE(20);
  if (length === 0 || length > code.length || code[0] === 0)
    throw new Error("the kernel does not show the cgroup's device program");
  return { code: code.subarray(0, length), name: info.toString("latin1", 64, 80).replace(/\0.*/s, "") };
}

function load(code: Buffer, name: string): number {
  const attributes = struct([PROGRAM_TYPE_DEVICE, code.length / 8, code, Buffer.from("Apache\0")]);
  attributes.write(name, 48, 15, "latin1");
  return call("load", attributes);
}

function bpf(command: keyof typeof COMMANDS, fields: readonly (number | Buffer)[]): number {
  return call(command, struct(fields));
}

function call(command: keyof typeof COMMANDS, attributes: Buffer): number {
  return syscall("bpf", COMMANDS[command], ptr(attributes), attributes.length);
}

/** Lays out 32-bit numbers and 64-bit pointers, followed by zeros. The result keeps the buffers from being collected. */
function struct(fields: readonly (number | Buffer)[]): Buffer {
  const bytes = Buffer.alloc(80);
  let offset = 0;
  for (const field of fields) {
    offset =
      typeof field === "number"
        ? bytes.writeUInt32LE(field, offset)
        : bytes.writeBigUInt64LE(BigInt(ptr(field)), offset);
  }
  return Object.assign(bytes, { fields });
}

function descriptor(value: number): Disposable & { readonly value: number } {
  return { value, [Symbol.dispose]: () => closeSync(value) };
}
