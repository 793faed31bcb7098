import { expect, test } from "bun:test";
import { basename, join } from "node:path";

test("the agent loads neither protocol, nor the XML parser, until a Configuration uses it", async () => {
  const agent = JSON.stringify(join(import.meta.dir, "../../akri/agent/service.ts"));
  const script = `await import(${agent}); console.log(JSON.stringify(Object.keys(require.cache)))`;
  const loaded = await Bun.$`${process.execPath} -e ${script}`.json();
  const theirs = loaded.filter((path) => /\/(onvif|opcua|parse-xml|node-opcua)\//.test(path));
  expect(theirs.map((path) => basename(path))).toEqual(["details.ts", "details.ts"]);
});
