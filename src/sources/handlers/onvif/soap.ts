import { parseXml, XmlElement } from "@rgrove/parse-xml";

export type { XmlElement };

const SOAP = "http://www.w3.org/2003/05/soap-envelope";
/** Bounds the time that parsing blocks the event loop. A recorder with 128 channels sends about half as many. */
const MAX_TAGS = 4000;

/** `namespaces` maps each prefix that the header and the body use. */
export function envelope(namespaces: Readonly<Record<string, string>>, header: string, body: string): string {
  const declarations = Object.entries({ s: SOAP, ...namespaces }).map(([prefix, uri]) => ` xmlns:${prefix}="${uri}"`);
  const content = `${header && `<s:Header>${header}</s:Header>`}<s:Body>${body}</s:Body>`;
  return `<?xml version="1.0" encoding="UTF-8"?><s:Envelope${declarations.join("")}>${content}</s:Envelope>`;
}

export function escapeXml(text: string): string {
  return text.replace(/[<>&"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/**
 * The Body of a message. The parser has no means to expand a declared entity or to fetch anything.
 * Errors never quote the message, since a camera may repeat the credentials that it was sent.
 */
export function readBody(message: Uint8Array): XmlElement {
  // Some cameras send their whole buffer, padding included.
  const end = message.indexOf(0);
  const text = new TextDecoder().decode(end < 0 ? message : message.subarray(0, end)).trim();
  if (text.includes("<!DOCTYPE")) throw new Error("the reply has a DOCTYPE, which SOAP forbids");
  if (text.split("<").length > MAX_TAGS) throw new Error(`the reply has more than ${MAX_TAGS} tags`);
  let root: XmlElement | null;
  try {
    // The parser would normalise line ends itself, in quadratic time.
    root = parseXml(text.replace(/\r\n?/g, "\n")).root;
  } catch {
    throw new Error("the reply is not well-formed XML");
  }
  const [body] = root && isNamed(root, "Envelope") ? select(root, "Body") : [];
  if (!body) throw new Error("the reply is not a SOAP message");
  return body;
}

/** The elements at a path such as `Info/HwAddress`, in document order; `*` is any name. */
export function select(from: XmlElement, path: string): XmlElement[] {
  let elements = [from];
  for (const name of path.split("/")) {
    elements = elements.flatMap(({ children }) =>
      children.filter((child): child is XmlElement => child instanceof XmlElement && isNamed(child, name)),
    );
  }
  return elements;
}

export function textsAt(from: XmlElement, path: string): string[] {
  return select(from, path).map(({ children }) =>
    children
      .map((child) => (child instanceof XmlElement || !("text" in child) ? "" : child.text))
      .join("")
      .trim(),
  );
}

/** Compares only the local name, since cameras leave prefixes undeclared, and mix versions of a namespace. */
function isNamed({ name }: XmlElement, localName: string): boolean {
  return localName === "*" || name.slice(name.indexOf(":") + 1) === localName;
}
