import { readFileSync } from "node:fs";
import { license } from "../../package.json";
import { VERSION } from "../../src/version.ts";
import { currentCommit } from "../commit.ts";
import { type BundledPackage, RUNTIME_LIBRARIES } from "./components.ts";

/** The executable's software bill of materials, as CycloneDX. It has no time and no serial number, so it is reproducible. */
export async function sbomOf(
  executable: string,
  architecture: string,
  packages: readonly BundledPackage[],
): Promise<string> {
  const libraries = [
    ...packages.map(({ name, version, license }) => {
      const purl = `pkg:npm/${name.replace("@", "%40")}@${version}`;
      return { type: "library", "bom-ref": purl, name, version, purl, licenses: [{ expression: license }] };
    }),
    {
      type: "platform",
      "bom-ref": "bun",
      name: "bun",
      version: Bun.version,
      purl: `pkg:npm/bun@${Bun.version}`,
      components: RUNTIME_LIBRARIES.map(({ name, url, versionKey, license, copyright }) => ({
        type: "library",
        name,
        version: versionKey && process.versions[versionKey],
        licenses: [{ expression: license }],
        copyright: copyright.join("\n") || undefined,
        externalReferences: [{ type: "website", url }],
      })),
    },
  ];
  const product = {
    type: "application",
    "bom-ref": "devplugd",
    name: "devplugd",
    version: `${VERSION}+${await currentCommit()}`,
    licenses: [{ expression: license }],
    hashes: [{ alg: "SHA-256", content: Bun.SHA256.hash(readFileSync(executable), "hex") }],
    properties: [{ name: "devplugd:architecture", value: architecture }],
  };
  const sbom = {
    bomFormat: "CycloneDX",
    specVersion: "1.5",
    version: 1,
    metadata: { component: product },
    components: libraries,
    dependencies: [{ ref: "devplugd", dependsOn: libraries.map((library) => library["bom-ref"]) }],
  };
  return `${JSON.stringify(sbom, undefined, 2)}\n`;
}
