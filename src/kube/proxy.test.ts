import { expect, test } from "bun:test";
import { proxyFor } from "./proxy.ts";

const PROXY = "http://proxy.test:3128";
const viaEnvironment = (host, env) => proxyFor(new URL(`https://${host}`), undefined, env);

test.each([
  [{ HTTPS_PROXY: PROXY, https_proxy: "http://other.test" }, PROXY],
  [{ https_proxy: PROXY }, PROXY],
  [{ HTTPS_PROXY: "proxy.test:3128" }, PROXY],
  [{ HTTPS_PROXY: PROXY, NO_PROXY: "other.test", no_proxy: "*" }, PROXY],
  [{ HTTPS_PROXY: PROXY, no_proxy: "*" }, undefined],
  [{ HTTPS_PROXY: "socks5://proxy.test", NO_PROXY: "api.test" }, undefined],
  [{ ALL_PROXY: PROXY, all_proxy: PROXY, HTTP_PROXY: PROXY }, undefined],
])("with %j, the proxy is %p", (env, proxy) => {
  expect(viaEnvironment("api.test", env)).toBe(proxy);
});

test.each([
  ["localhost:6443", "", true],
  ["127.0.0.2:6443", "", true],
  ["[::1]:6443", "", true],
  ["api.corp.test", "other.test, CORP.test", true],
  ["corp.test", "corp.test", true],
  ["api.corp.test", ".corp.test", true],
  ["api.corp.test", "*.corp.test", true],
  ["corp.test", ".corp.test,*.corp.test", false],
  ["megacorp.test", "corp.test", false],
  ["corp.test", "corp.test:443", true],
  ["corp.test:6443", "corp.test:443", false],
  ["corp.test.", ",:443", false],
  ["192.0.2.7:6443", "192.0.2.7", true],
  ["192.0.2.7:6443", "192.0.2.7:6443", true],
  ["192.0.2.7", "2001:db8::/32,192.0.2.0/24", true],
  ["192.0.2.7", "192.0.2.8/29,2.7,192.0.2.0/33,192.0.2.0/,192.0.2.0/x", false],
  ["[2001:db8::7]", "2001:db8:0::7", true],
  ["[2001:db8::7]:6443", "[2001:db8::7]:6443", true],
  ["[2001:db8::7]", "2001:db8::/32", true],
  ["[2001:db8::7]", "2001:db8::8,0.0.0.0/0", false],
])("whether %s is reached directly with NO_PROXY=%s is %p", (host, NO_PROXY, direct) => {
  expect(viaEnvironment(host, { HTTPS_PROXY: PROXY, NO_PROXY })).toBe(direct ? undefined : PROXY);
});

test("a SOCKS proxy in the environment is refused by name", () => {
  expect(() => viaEnvironment("api.test", { HTTPS_PROXY: "socks5://proxy.test" })).toThrow(
    "HTTPS_PROXY must be an http:// or https:// URL; SOCKS is not supported",
  );
});
