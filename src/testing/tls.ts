import { readFileSync } from "node:fs";
import { join } from "node:path";
import { scratchDirectory } from "./fixtures.ts";

/** Makes a certificate with openssl. One without `issuer` signs itself, and one without `hosts` is a CA. */
export function certificate(name, { issuer, hosts } = {}) {
  const [certFile, keyFile] = ["crt", "key"].map((ending) => join(scratchDirectory(), `${name}.${ending}`));
  const { success, stderr } = Bun.spawnSync([
    ...["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"],
    ...["-subj", `/CN=${name}`, "-out", certFile, "-keyout", keyFile],
    ...(issuer ? ["-CA", issuer.certFile, "-CAkey", issuer.keyFile] : []),
    ...(hosts ? ["-addext", "basicConstraints=CA:FALSE", "-addext", `subjectAltName=${hosts}`] : []),
  ]);
  if (!success) throw new Error(`openssl failed: ${stderr}`);
  return { certFile, keyFile, cert: readFileSync(certFile, "utf8"), key: readFileSync(keyFile, "utf8") };
}
