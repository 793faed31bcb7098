import { expect, test } from "bun:test";
import { parseAllDocuments } from "yaml";
import { akriManifests } from "../akri/manifests.ts";
import { cli, configFile } from "../testing/fixtures.ts";

test("manifests prints YAML that reads back the same as YAML 1.1, which kubectl uses", async () => {
  const { status, stdout } = await cli("manifests", "akri", "--namespace", "no");
  expect(parseAllDocuments(stdout, { version: "1.1" }).map((document) => document.toJS())).toEqual(akriManifests("no"));
  expect(status).toBe(0);
});

test.each([
  [["manifests", "acri"], "Allowed choices are akri"],
  [["manifests", "akri", "-n", "A/b"], "lower-case letters"],
  [["akri-controller"], "no kubeconfig is given, and this is not a pod"],
  [["akri-controller", "--listen", "8080"], "must be HOST:PORT"],
])("%p is bad usage", async (args, cause) => {
  const { status, stderr } = await cli(...args);
  expect([status, stderr]).toEqual([2, expect.stringContaining(cause)]);
});

test("the controller exits at once on a bad kubeconfig", async () => {
  const path = configFile("current-context: gone\n");
  const stderr = `cannot use ${path}: it has no context named "gone"\n`;
  expect(await cli("akri-controller", "--kubeconfig", path)).toEqual({ status: 2, stdout: "", stderr });
});

test("agents may read Secrets only where that is asked for", async () => {
  const readers = (objects) =>
    objects.filter(({ rules }) => rules?.some(({ resources }) => resources.includes("secrets")));
  expect(readers(akriManifests("kube-system"))).toEqual([]);
  const { stdout } = await cli("manifests", "akri", "--read-secrets", "a", "--read-secrets", "b");
  expect(readers(parseAllDocuments(stdout).map((document) => document.toJS()))).toMatchObject([
    { kind: "Role", metadata: { namespace: "a" } },
    { kind: "Role", metadata: { namespace: "b" } },
  ]);
});
