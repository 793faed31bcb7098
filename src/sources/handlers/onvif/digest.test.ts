import { expect, test } from "bun:test";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { $ } from "bun";
import { systemClock } from "../../../runtime/clock.ts";
import { afterTest, scratchDirectory } from "../../../testing/fixtures.ts";
import { call } from "./device-service.ts";
import { digestAuthorization } from "./digest.ts";

const LOGIN = { username: "viewer", password: "secret", created: new Date() };
const OPTIONS = { clock: systemClock, signal: new AbortController().signal, login: LOGIN };
const REPLY = "<Envelope><Body><GetNetworkInterfacesResponse/></Body></Envelope>";

function camera(fetch, tls) {
  const server = Bun.serve({ hostname: "127.0.0.1", port: 0, tls, fetch });
  afterTest(() => server.stop(true));
  return { url: new URL("/onvif/device", server.url), address: "127.0.0.1", isSender: true };
}

test.each([
  ["MD5", "md5"],
  ["SHA-256", "sha256"],
])("a camera that takes only HTTP Digest with %s is logged in to", async (algorithm, hashName) => {
  const hash = (text) => createHash(hashName).update(text).digest("hex");
  const endpoint = camera(({ headers }) => {
    const field = (name) => new RegExp(`[ ,]${name}="(\\w+)"`).exec(headers.get("authorization") ?? "")?.[1];
    const right = hash(
      `${hash("viewer:a, b:secret")}:n0:00000001:${field("cnonce")}:auth:${hash("POST:/onvif/device")}`,
    );
    if (field("response") === right && field("opaque") === "o") return new Response(REPLY);
    const challenge = `Basic realm="x", Digest realm="a, b", qop="auth,auth-int", nonce="n0", opaque="o", algorithm=${algorithm}`;
    return new Response("", { status: 401, headers: { "www-authenticate": challenge } });
  });
  expect(await call(endpoint, "GetNetworkInterfaces", OPTIONS)).toBeDefined();
  await expect(
    call(endpoint, "GetNetworkInterfaces", { ...OPTIONS, login: { ...LOGIN, password: "x" } }),
  ).rejects.toThrow("401");
});

test.each(['Basic realm="x"', 'Digest realm="x", nonce="n", algorithm=constructor', 'Digest realm="x"', ""])(
  "the challenge %j is not answered",
  (header) => expect(digestAuthorization(header, LOGIN, "/")).toBeUndefined(),
);

test("a camera with only HTTPS is called once its certificate is trusted", async () => {
  const directory = scratchDirectory();
  await $`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=camera -keyout key -out cert`
    .cwd(directory)
    .quiet();
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(`${directory}/${name}`, "utf8"));
  const endpoint = camera(() => new Response(REPLY), { key, cert });
  await expect(call(endpoint, "GetNetworkInterfaces", OPTIONS)).rejects.toThrow("caFile");
  expect(await call({ ...endpoint, ca: cert }, "GetNetworkInterfaces", OPTIONS)).toBeDefined();
});
