import { createHash, randomBytes } from "node:crypto";
import type { Credential } from "./credentials.ts";

const ALGORITHMS: Record<string, string> = { "SHA-256": "sha256", MD5: "md5" };

/** Answers the first usable Digest challenge of RFC 7616, for a POST to `uri`. Undefined if there is none. */
export function digestAuthorization(
  header: string,
  { username, password }: Credential,
  uri: string,
  cnonce = randomBytes(16).toString("hex"),
): string | undefined {
  for (const challenge of header.split(/(?:^|,)\s*(?=(?:Digest|Basic)\s)/i).filter((one) => /^Digest/i.test(one))) {
    const pairs = challenge.matchAll(/(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]+))/g);
    const fields = new Map(
      Array.from(pairs, ([, key = "", quoted, plain]) => [key.toLowerCase(), quoted?.replace(/\\(.)/g, "$1") ?? plain]),
    );
    const [realm, nonce, opaque, qop, algorithm = "MD5"] = ["realm", "nonce", "opaque", "qop", "algorithm"].map((key) =>
      fields.get(key),
    );
    const hashName = Object.hasOwn(ALGORITHMS, algorithm.toUpperCase()) && ALGORITHMS[algorithm.toUpperCase()];
    if (!hashName || realm === undefined || !nonce || (qop && !qop.split(/\s*,\s*/).includes("auth"))) continue;

    const hash = (...parts: string[]): string => createHash(hashName).update(parts.join(":")).digest("hex");
    const counted = qop ? ["00000001", cnonce, "auth"] : [];
    const response = hash(hash(username, realm, password), nonce, ...counted, hash("POST", uri));
    const quoted = Object.entries({ username, realm, nonce, uri, response, opaque, cnonce: qop && cnonce }).flatMap(
      ([key, value]) => (value === undefined ? [] : `${key}="${value.replace(/["\\]/g, "\\$&")}"`),
    );
    return `Digest ${[...quoted, `algorithm=${algorithm}`, ...(qop ? ["qop=auth", "nc=00000001"] : [])].join(", ")}`;
  }
  return undefined;
}
