import { createHash } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { isIPv6 } from "node:net";
import { parseXml } from "@rgrove/parse-xml";
import { DIALECTS, dateAndTime, networkInterfaces, probeMatches, soapFault } from "./camera-messages.ts";

const REPLAY_WINDOW_MS = 5000;

export interface CameraOptions {
  /** Gives it its own UUID, MAC and loopback address. */
  readonly number: number;
  readonly address?: string;
  /** More addresses that it serves HTTP on, and announces. */
  readonly alsoAt?: readonly string[];
  /** Changes the XAddrs that it announces. */
  readonly announce?: (served: string[]) => string[];
  readonly port?: number;
  readonly dialect?: keyof typeof DIALECTS;
  readonly scopes?: readonly string[];
  readonly login?: { username: string; password: string };
  readonly clockErrorMs?: number;
  readonly withoutUtc?: boolean;
  /** The operation that it never answers. */
  readonly hangsOn?: string;
  /** It declares only the type that every ONVIF device has. */
  readonly isPlainDevice?: boolean;
  /** How long it waits to answer a probe. WS-Discovery asks for up to 500 ms. */
  readonly delayMs?: number;
  /** Rewrites a probe reply, or drops it by returning undefined. */
  readonly spoil?: (datagram: string) => string | undefined;
  /** Overrides the response to an HTTP request. */
  readonly intercept?: (operation: string) => Response | undefined;
}

export function identityOf(number: number) {
  const [high, low] = [number >> 8, number & 0xff];
  const hex = (byte) => byte.toString(16).padStart(2, "0").toUpperCase();
  return {
    uuid: `ca3e7a00-0000-4000-8000-${String(number).padStart(12, "0")}`,
    ip: `127.7.${high}.${low}`,
    mac: `02:AB:00:00:${hex(high)}:${hex(low)}`,
  };
}

/** An ONVIF camera on real sockets. It is as strict about what it is sent as the strictest real ones. */
export class Camera {
  readonly requests: { host: string; operation: string; body: string }[] = [];
  readonly identity;
  readonly xaddrs: string[];
  private readonly servers;
  private readonly socket;
  private readonly probesSeen = new Set();
  private stopped = false;

  private constructor(public options: CameraOptions) {
    this.identity = identityOf(options.number);
    const hosts = [options.address ?? this.identity.ip, ...(options.alsoAt ?? [])];
    this.servers = hosts.map((hostname) =>
      Bun.serve({ hostname, port: options.port ?? 0, fetch: (request) => this.serve(hostname, request) }),
    );
    this.xaddrs = this.servers.map(({ url }) => `${url.origin}/onvif/device_service`);
    this.socket = createSocket(isIPv6(hosts[0]) ? "udp6" : "udp4");
    this.socket.on("message", (probe, from) => this.onProbe(probe, from)).on("error", () => {});
    this.socket.bind(0, hosts[0]);
  }

  static async start(options: CameraOptions): Promise<Camera> {
    const camera = new Camera(options);
    await once(camera.socket, "listening");
    return camera;
  }

  /** For `akri.onvif.addresses`. */
  get probeAddress(): string {
    const { address, port } = this.socket.address();
    return isIPv6(address) ? `[${address}]:${port}` : `${address}:${port}`;
  }

  async onProbe(probe: Buffer, from: { address: string; port: number }): Promise<void> {
    const { announce = (served) => served, spoil = (datagram) => datagram, scopes = [], delayMs = 0 } = this.options;
    const id = probeIdOf(probe.toString(), this.options.isPlainDevice);
    if (!id || this.probesSeen.has(id)) return;
    this.probesSeen.add(id);
    await Bun.sleep(delayMs);
    const match = {
      reference: `urn:uuid:${this.identity.uuid.toUpperCase()}`,
      scopes: ["onvif://www.onvif.org/Profile/Streaming", ...scopes],
      xaddrs: announce(this.xaddrs),
    };
    const datagram = spoil(probeMatches(this.dialect, [match], id));
    if (datagram !== undefined && !this.stopped) this.socket.send(datagram, from.port, from.address);
  }

  stop(): void {
    if (this.stopped) return;
    this.stopped = true;
    this.socket.close();
    for (const server of this.servers) void server.stop(true);
  }

  private get dialect() {
    return DIALECTS[this.options.dialect ?? "gsoap"];
  }

  private async serve(host: string, request: Request): Promise<Response> {
    const { hangsOn, intercept, clockErrorMs = 0, withoutUtc } = this.options;
    const body = await request.text();
    const type = request.headers.get("content-type") ?? "";
    const [, operation = ""] = /^application\/soap\+xml;.* action="http:.*\/device\/wsdl\/(\w+)"/.exec(type) ?? [];
    this.requests.push({ host, operation, body });
    if (operation === hangsOn) await once(request.signal, "abort");
    const intercepted = intercept?.(operation);
    if (intercepted) return intercepted;

    const [now, elements] = [Date.now() + clockErrorMs, elementsOf(body)];
    if (!elements.has(`http://www.onvif.org/ver10/device/wsdl ${operation}`)) return new Response("", { status: 400 });
    if (operation === "GetSystemDateAndTime") return new Response(dateAndTime(this.dialect, now, !withoutUtc));
    if (this.accepts(elements, now)) return new Response(networkInterfaces(this.dialect, this.identity));
    // The fault echoes the request, so that a test notices if the agent ever quotes a reply.
    return new Response(soapFault(this.dialect, `not authorized: ${body}`), { status: 400 });
  }

  private accepts(elements, now: number): boolean {
    const { login } = this.options;
    if (!login) return true;
    const wss = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity";
    const field = (name, schema = "secext") => elements.get(`${wss}-${schema}-1.0.xsd ${name}`)?.text ?? "";
    const created = field("Created", "utility");
    const signed = Buffer.concat([Buffer.from(field("Nonce"), "base64"), Buffer.from(created + login.password)]);
    return (
      field("Username") === login.username &&
      field("Password") === createHash("sha1").update(signed).digest("base64") &&
      Math.abs(Date.parse(created) - now) < REPLAY_WINDOW_MS
    );
  }
}

/** Maps "NAMESPACE NAME" to each element's text and the prefixes in scope there. Throws for malformed XML. */
function elementsOf(xml: string) {
  const elements = new Map();
  const visit = (element, outer) => {
    const scope = { ...outer, ...element.attributes };
    const [prefix, name] = element.name.split(":");
    elements.set(`${scope[`xmlns:${prefix}`]} ${name}`, { text: element.text, scope });
    for (const child of element.children) if (child.type === "element") visit(child, scope);
  };
  visit(parseXml(xml).root, {});
  return elements;
}

/** The MessageID, if this is a probe for cameras whose every prefix is declared. */
function probeIdOf(xml: string, isPlainDevice = false): string | undefined {
  const elements = elementsOf(xml);
  const discovery = "http://schemas.xmlsoap.org/ws/2005/04/discovery";
  const header = (name) => elements.get(`http://schemas.xmlsoap.org/ws/2004/08/addressing ${name}`)?.text;
  const types = elements.get(`${discovery} Types`);
  const [prefix, type] = types?.text.split(":") ?? [];
  const valid =
    header("Action") === `${discovery}/Probe` &&
    header("To") === "urn:schemas-xmlsoap-org:ws:2005:04:discovery" &&
    type === (isPlainDevice ? "Device" : "NetworkVideoTransmitter") &&
    types.scope[`xmlns:${prefix}`] === `http://www.onvif.org/ver10/${isPlainDevice ? "device" : "network"}/wsdl`;
  return valid ? header("MessageID") : undefined;
}
