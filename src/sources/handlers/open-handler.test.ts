import { expect, test } from "bun:test";
import { join, relative } from "node:path";

const SRC = join(import.meta.dir, "../..");
const DETAILS = ["sources/handlers/onvif/details.ts", "sources/handlers/opcua/details.ts"];

/** The modules that importing one module loads, of those that match. */
async function loadedBy(module, pattern) {
  const script = `await import(${JSON.stringify(join(SRC, module))}); console.log(JSON.stringify(Object.keys(require.cache)))`;
  const loaded = await Bun.$`${process.execPath} -e ${script}`.json();
  return loaded
    .map((path) => relative(SRC, path))
    .filter((path) => pattern.test(path))
    .sort();
}

test("Akri loads neither network protocol, nor the XML parser, until a Configuration uses it", async () => {
  expect(await loadedBy("akri/agent/service.ts", /\/(onvif|opcua|parse-xml|node-opcua)\//)).toEqual(DETAILS);
});

test("the handler sources load no protocol, and nothing of Akri, until one is used", async () => {
  const unused = /\/(onvif|opcua|parse-xml)\/|^(akri|kube|rpc)\/|akri-search/;
  expect(await loadedBy("sources/handler.ts", unused)).toEqual(DETAILS);
});

test("the table of sources loads no handler and no NVIDIA code", async () => {
  expect(await loadedBy("sources/sources.ts", /^sources\/(sources|handler|nvidia)/)).toEqual(["sources/sources.ts"]);
});
