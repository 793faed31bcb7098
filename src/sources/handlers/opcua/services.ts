// The requests and responses of OPC UA Part 4, sections 5.5 and 5.6, that FindServers needs.

import { dateTime, NULL, nodeId, Reader, string, uint32 } from "./binary.ts";

/** The IDs of their binary encodings. */
const TYPE = {
  serviceFault: 397,
  findServersRequest: 422,
  findServersResponse: 425,
  openChannelRequest: 446,
  openChannelResponse: 449,
  closeChannelRequest: 452,
} as const;

const NO_NODE = Buffer.of(0, 0);
const CHANNEL_LIFETIME_MS = 60_000;
const BAD = 0x80000000;

export interface Channel {
  readonly id: number;
  readonly token: number;
}

export interface Application {
  readonly name: string;
  /** As opposed to a client, a discovery server, or both client and server. */
  readonly isServer: boolean;
  readonly discoveryUrls: readonly string[];
}

export function openChannelRequest(): Buffer {
  const [version, issue, securityNone, nonce] = [uint32(0), uint32(0), uint32(1), string("")];
  return request(TYPE.openChannelRequest, version, issue, securityNone, nonce, uint32(CHANNEL_LIFETIME_MS));
}

export function readOpenChannelResponse(body: Buffer): Channel {
  const reader = response(TYPE.openChannelResponse, body);
  const [_version, id, token] = [reader.uint32(), reader.uint32(), reader.uint32()];
  return { id, token };
}

export function findServersRequest(url: string): Buffer {
  const [locales, serverUris] = [NULL, NULL];
  return request(TYPE.findServersRequest, string(url), locales, serverUris);
}

export function readFindServersResponse(body: Buffer): Application[] {
  const reader = response(TYPE.findServersResponse, body);
  return reader.array(() => {
    const [_applicationUri, _productUri] = [reader.string(), reader.string()];
    const [name, type] = [reader.localizedText(), reader.uint32()];
    const [_gatewayUri, _profileUri] = [reader.string(), reader.string()];
    return { name, isServer: type === 0, discoveryUrls: reader.array(() => reader.string()) };
  });
}

export function closeChannelRequest(): Buffer {
  return request(TYPE.closeChannelRequest);
}

export function statusText(status: number): string {
  return `status 0x${status.toString(16).toUpperCase().padStart(8, "0")}`;
}

function request(type: number, ...fields: readonly Buffer[]): Buffer {
  const [session, handle, diagnostics, auditId, timeoutHint] = [NO_NODE, uint32(1), uint32(0), NULL, uint32(0)];
  const noExtension = Buffer.concat([NO_NODE, Buffer.of(0)]);
  const header = [session, dateTime(new Date()), handle, diagnostics, auditId, timeoutHint, noExtension];
  return Buffer.concat([nodeId(type), ...header, ...fields]);
}

/** Checks that a response reports success, and returns a reader positioned after its header. */
function response(expected: number, body: Buffer): Reader {
  const reader = new Reader(body);
  const type = reader.nodeId();
  if (type !== expected && type !== TYPE.serviceFault) throw new Error("the reply is of the wrong type");
  const [_time, _handle, status] = [reader.bytes(8), reader.uint32(), reader.uint32()];
  if (status >= BAD || type !== expected) throw new Error(`it refuses with ${statusText(status)}`);
  reader.skipDiagnosticInfo();
  reader.array(() => reader.string());
  reader.skipExtensionObject();
  return reader;
}
