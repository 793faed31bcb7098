import { expect, test } from "bun:test";
import { join } from "node:path";
import { scratchDirectory, write } from "../testing/fixtures.ts";
import { credentialsFrom } from "./credentials.ts";

function kubeconfig(user, cluster = {}, more = {}) {
  return JSON.stringify({
    "current-context": "here",
    contexts: [{ name: "here", context: { cluster: "near", user: "me" } }],
    clusters: [{ name: "far" }, { name: "near", cluster: { server: "https://api.example/", ...cluster } }],
    users: [{ name: "me", user }],
    ...more,
  });
}

test("a kubeconfig may appear late, and its files are beside it", async () => {
  const directory = scratchDirectory();
  const credentials = credentialsFrom(() => join(directory, "kubeconfig"));
  await expect(credentials.access()).rejects.toThrow("kubeconfig: no such file or directory");
  write(join(directory, "kubeconfig"), kubeconfig({ tokenFile: "token" }, { "certificate-authority": "pki/ca" }));
  write(join(directory, "pki/ca"), "CA");
  write(join(directory, "token"), "secret\n");
  expect(await credentials.access()).toEqual({ server: "https://api.example", ca: "CA", token: "secret" });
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
  [kubeconfig({ exec: { apiVersion: "v1", command: "/nowhere" } }), "cannot get credentials from /nowhere"],
])("a bad kubeconfig is named with its fault, and no secret (%#)", async (text, fault) => {
  const path = write(join(scratchDirectory(), "kubeconfig"), text);
  const { message } = await credentialsFrom(() => path)
    .access()
    .catch((error) => error);
  expect(message).toStartWith(`cannot use ${path}: `);
  expect(message).toContain(fault);
  expect(message).not.toContain("secret");
});
