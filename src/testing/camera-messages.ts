const NAMESPACES = {
  soap: "http://www.w3.org/2003/05/soap-envelope",
  addressing: "http://schemas.xmlsoap.org/ws/2004/08/addressing",
  discovery: "http://schemas.xmlsoap.org/ws/2005/04/discovery",
  device: "http://www.onvif.org/ver10/device/wsdl",
  schema: "http://www.onvif.org/ver10/schema",
};

/** How a camera writes XML. An empty prefix makes each element declare a default namespace. */
export const DIALECTS = {
  gsoap: { soap: "SOAP-ENV", addressing: "wsa", discovery: "wsdd", device: "tds", schema: "tt" },
  indented: { soap: "env", addressing: "wsadis", discovery: "d", device: "ns1", schema: "ns2", gap: "\r\n\t" },
  unprefixed: { soap: "", addressing: "", discovery: "", device: "", schema: "" },
  sloppy: { soap: "s", addressing: "a", discovery: "d", device: "tds", schema: "tt", undeclared: true, tail: "\n\0\0" },
};

const text = (value) => String(value).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function writer(dialect) {
  const { gap = "", tail = "", undeclared } = dialect;
  const element =
    (namespace) =>
    (name, ...content) => {
      const tag = dialect[namespace] ? `${dialect[namespace]}:${name}` : name;
      const declaration = dialect[namespace] ? "" : ` xmlns="${NAMESPACES[namespace]}"`;
      return `<${tag}${declaration}>${gap}${content.join(gap)}${gap}</${tag}>`;
    };
  const elements = Object.fromEntries(Object.keys(NAMESPACES).map((namespace) => [namespace, element(namespace)]));
  const declarations = Object.entries(NAMESPACES)
    .filter(([namespace]) => dialect[namespace] && !undeclared)
    .map(([namespace, uri]) => ` xmlns:${dialect[namespace]}="${uri}"`);
  const message = (header, body) => {
    const root = elements.soap("Envelope", elements.soap("Header", header), elements.soap("Body", body));
    return `<?xml version="1.0" encoding="UTF-8"?>\n${root.replace(">", `${declarations.join("")}>`)}${tail}`;
  };
  return { ...elements, message };
}

export function probeMatches(dialect, matches, relatesTo = "") {
  const { addressing, discovery, message } = writer(dialect);
  const header = [
    addressing("MessageID", `urn:uuid:${crypto.randomUUID()}`),
    addressing("RelatesTo", relatesTo),
    addressing("To", `${NAMESPACES.addressing}/role/anonymous`),
    addressing("Action", `${NAMESPACES.discovery}/ProbeMatches`),
  ];
  const elements = matches.map(({ reference, scopes, xaddrs }) =>
    discovery(
      "ProbeMatch",
      addressing("EndpointReference", addressing("Address", text(reference))),
      discovery("Types", "dn:NetworkVideoTransmitter tds:Device"),
      discovery("Scopes", ...scopes.map((scope) => `${text(scope)} `)),
      discovery("XAddrs", ...xaddrs.map((xaddr) => `${text(xaddr)} `)),
      discovery("MetadataVersion", 1),
    ),
  );
  return message(header.join(""), discovery("ProbeMatches", ...elements));
}

/** The local time comes first, eight hours ahead of UTC. With `utc` false, the UTC time is left out. */
export function dateAndTime(dialect, now, utc = true) {
  const { device, schema, message } = writer(dialect);
  const fields = (date) => [
    schema(
      "Time",
      schema("Hour", date.getUTCHours()),
      schema("Minute", date.getUTCMinutes()),
      schema("Second", date.getUTCSeconds()),
    ),
    schema(
      "Date",
      schema("Year", date.getUTCFullYear()),
      schema("Month", date.getUTCMonth() + 1),
      schema("Day", date.getUTCDate()),
    ),
  ];
  const times = [schema("LocalDateTime", ...fields(new Date(now + 8 * 3_600_000)))];
  if (utc) times.push(schema("UTCDateTime", ...fields(new Date(now))));
  return message("", device("GetSystemDateAndTimeResponse", device("SystemDateAndTime", ...times)));
}

export function networkInterfaces(dialect, { ip, mac, source = "FromDHCP" }) {
  const { device, schema, message } = writer(dialect);
  const config = (family, address) =>
    schema(family, schema("Config", schema(source, schema("Address", text(address)))));
  const info = schema("Info", schema("Name", "eth0"), schema("HwAddress", text(mac)));
  const first = device("NetworkInterfaces", info, config("IPv6", "2001:db8::7"), config("IPv4", ip));
  return message("", device("GetNetworkInterfacesResponse", first));
}

export function soapFault(dialect, reason) {
  const { soap, message } = writer(dialect);
  const code = soap("Code", soap("Value", "Sender"), soap("Subcode", soap("Value", "ter:NotAuthorized")));
  return message("", soap("Fault", code, soap("Reason", soap("Text", text(reason)))));
}
