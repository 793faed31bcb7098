import { createHash, randomBytes } from "node:crypto";
import { isIPv4 } from "node:net";
import type { Credential } from "./credentials.ts";
import { envelope, escapeXml, select, textsAt, type XmlElement } from "./soap.ts";

export const DEVICE = "http://www.onvif.org/ver10/device/wsdl";
const WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss";
const SECURITY = { wsse: `${WSS}-wssecurity-secext-1.0.xsd`, wsu: `${WSS}-wssecurity-utility-1.0.xsd` };

export type Operation = "GetSystemDateAndTime" | "GetNetworkInterfaces";

export interface Login extends Credential {
  /** The current time on the camera's clock. A camera refuses a token that is seconds off. */
  readonly created: Date;
}

export interface Addresses {
  readonly ip?: string;
  readonly mac?: string;
}

export function requestMessage(operation: Operation, login?: Login): string {
  return envelope({ tds: DEVICE, ...(login && SECURITY) }, login ? usernameToken(login) : "", `<tds:${operation}/>`);
}

export function passwordDigest(nonce: Uint8Array, created: string, password: string): string {
  return createHash("sha1").update(nonce).update(created).update(password).digest("base64");
}

function usernameToken({ username, password, created }: Login): string {
  const [nonce, time] = [randomBytes(16), created.toISOString()];
  const digest = passwordDigest(nonce, time, password);
  const parts = [
    `<wsse:Username>${escapeXml(username)}</wsse:Username>`,
    `<wsse:Password Type="${WSS}-username-token-profile-1.0#PasswordDigest">${digest}</wsse:Password>`,
    `<wsse:Nonce EncodingType="${WSS}-soap-message-security-1.0#Base64Binary">${nonce.toString("base64")}</wsse:Nonce>`,
    `<wsu:Created>${time}</wsu:Created>`,
  ];
  return `<wsse:Security><wsse:UsernameToken>${parts.join("")}</wsse:UsernameToken></wsse:Security>`;
}

/** Milliseconds since the epoch, from a GetSystemDateAndTimeResponse. Cameras need not give UTC. */
export function readTime(response: XmlElement): number | undefined {
  const [utc] = select(response, "SystemDateAndTime/UTCDateTime");
  const field = (path: string): number => Number(/^\d{1,4}$/.exec((utc && textsAt(utc, path)[0]) ?? "")?.[0]);
  const day = Date.UTC(field("Date/Year"), field("Date/Month") - 1, field("Date/Day"));
  const time = day + ((field("Time/Hour") * 60 + field("Time/Minute")) * 60 + field("Time/Second")) * 1000;
  return Number.isNaN(time) ? undefined : time;
}

/** The first IPv4 and MAC address in a GetNetworkInterfacesResponse, unchanged. */
export function readAddresses(response: XmlElement): Addresses {
  return {
    ip: textsAt(response, "NetworkInterfaces/IPv4/Config/*/Address").find((text) => isIPv4(text)),
    mac: textsAt(response, "NetworkInterfaces/Info/HwAddress").find((text) => /^[\da-f:.-]{11,23}$/i.test(text)),
  };
}
