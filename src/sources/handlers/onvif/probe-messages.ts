import { DEVICE } from "./device-messages.ts";
import { envelope, readBody, select, textsAt, type XmlElement } from "./soap.ts";

const DISCOVERY = "http://schemas.xmlsoap.org/ws/2005/04/discovery";
const ADDRESSING = "http://schemas.xmlsoap.org/ws/2004/08/addressing";
const NETWORK = "http://www.onvif.org/ver10/network/wsdl";

export interface ProbeMatch {
  readonly uuid: string;
  readonly scopes: readonly string[];
  /** The URLs of its device service, as announced. */
  readonly xaddrs: readonly string[];
}

/** Cameras usually declare the first. Every device has to declare the second. */
export type ProbeType = "dn:NetworkVideoTransmitter" | "tds:Device";

export function probeMessage(type: ProbeType = "dn:NetworkVideoTransmitter"): string {
  const header = [
    `<a:Action>${DISCOVERY}/Probe</a:Action>`,
    `<a:MessageID>uuid:${crypto.randomUUID()}</a:MessageID>`,
    `<a:ReplyTo><a:Address>${ADDRESSING}/role/anonymous</a:Address></a:ReplyTo>`,
    "<a:To>urn:schemas-xmlsoap-org:ws:2005:04:discovery</a:To>",
  ];
  const body = `<d:Probe><d:Types>${type}</d:Types></d:Probe>`;
  return envelope({ a: ADDRESSING, d: DISCOVERY, dn: NETWORK, tds: DEVICE }, header.join(""), body);
}

/** RelatesTo is not checked. Each search uses a new port, and Akri accepts cameras that get it wrong. */
export function parseProbeMatches(datagram: Uint8Array): ProbeMatch[] {
  return select(readBody(datagram), "ProbeMatches/ProbeMatch").map((match) => {
    const [address = ""] = textsAt(match, "EndpointReference/Address");
    const uuid = address.replace(/^(urn:)?(uuid:)?/, "").toLowerCase();
    if (!/^[!-~]{1,128}$/.test(uuid)) throw new Error("the reply has no usable EndpointReference");
    return { uuid, scopes: wordsAt(match, "Scopes"), xaddrs: wordsAt(match, "XAddrs") };
  });
}

function wordsAt(match: XmlElement, path: string): string[] {
  return [...new Set(textsAt(match, path).flatMap((text) => text.match(/[^ \t\r\n]+/g) ?? []))];
}
