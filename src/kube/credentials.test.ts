import { expect, test } from "bun:test";
import { join } from "node:path";
import { scratchDirectory, write } from "../testing/fixtures.ts";
import { kubeconfig } from "../testing/kubeconfig.ts";
import { credentialsFrom } from "./credentials.ts";

test("a kubeconfig may appear late, and its files are beside it", async () => {
  const directory = scratchDirectory();
  const credentials = credentialsFrom(() => join(directory, "kubeconfig"));
  await expect(credentials.access()).rejects.toThrow("kubeconfig: no such file or directory");
  write(join(directory, "kubeconfig"), kubeconfig({ tokenFile: "token" }, { "certificate-authority": "pki/ca" }));
  write(join(directory, "pki/ca"), "CA");
  write(join(directory, "token"), "secret\n");
  expect(await credentials.access()).toEqual({ server: "https://api.example", ca: "CA", token: "secret" });
});

test("tokenFile wins over token, which is used while that file is missing or empty", async () => {
  const directory = scratchDirectory();
  const path = write(join(directory, "kubeconfig"), kubeconfig({ token: "inline", tokenFile: "token" }));
  const credentials = credentialsFrom(() => path);
  const tokens = [(await credentials.access()).token];
  for (const text of ["\n", "rotated\n"]) {
    write(join(directory, "token"), text);
    tokens.push((await credentials.access()).token);
  }
  expect(tokens).toEqual(["inline", "inline", "rotated"]);
});

test("a reload may name another kubeconfig", async () => {
  const paths = ["old", "new"].map((token) => write(join(scratchDirectory(), "kubeconfig"), kubeconfig({ token })));
  const credentials = credentialsFrom(() => paths[0]);
  expect((await credentials.access()).token).toBe("old");
  paths.shift();
  expect((await credentials.access()).token).toBe("new");
});

test.each([
  ["", "current-context: missing"],
  ['token: "secret', "Missing closing"],
  [kubeconfig({}, {}, { "current-context": "gone" }), 'it has no context named "gone"'],
  [kubeconfig({}, { server: undefined }), 'cluster "near": server: missing'],
  [kubeconfig({}, { server: "http://api.example" }), "must be an https:// URL"],
  [kubeconfig({}, { "insecure-skip-tls-verify": true }), "always verifies the server"],
  [kubeconfig({ token: ["secret"] }), 'user "me": token: expected string'],
  [kubeconfig({ as: "viewer" }), 'user "me": as: not supported'],
  [kubeconfig({ "client-key-data": btoa("secret") }), "must be given together"],
  [kubeconfig({ tokenFile: "/nowhere" }), "cannot read /nowhere"],
  [kubeconfig({ tokenFile: "/dev/null" }), "the token file /dev/null is empty"],
  [kubeconfig({}, { "proxy-url": "socks5://me:secret@proxy.test" }), "SOCKS is not supported"],
  [kubeconfig({ exec: { apiVersion: "v1", command: "a", args: "secret" } }), "exec.args: expected array"],
  [kubeconfig({ exec: { apiVersion: "v1", command: "/nowhere" } }), "cannot get credentials from /nowhere"],
])("a bad kubeconfig is reported with its path and the cause, and no secret (%#)", async (text, cause) => {
  const path = write(join(scratchDirectory(), "kubeconfig"), text);
  const { message } = await credentialsFrom(() => path)
    .access()
    .catch((error) => error);
  expect(message).toStartWith(`cannot use ${path}: `);
  expect(message).toContain(cause);
  expect(message).not.toContain("secret");
});
