// What is in the executable besides this project's code.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { BuildMetafile } from "bun";
import libraries from "../../packaging/runtime-libraries.json";

export interface BundledPackage {
  readonly directory: string;
  readonly name: string;
  readonly version: string;
  readonly license: string;
}

/** A part of Bun's runtime. Bun's packages carry no such list, so it is kept by hand: check it when Bun is upgraded. */
export interface RuntimeLibrary {
  readonly name: string;
  readonly url: string;
  /** Its key in `process.versions`. */
  readonly versionKey?: string;
  /** An SPDX expression. */
  readonly license: string;
  readonly copyright: readonly string[];
  readonly notice?: string;
}

export const RUNTIME_LIBRARIES: readonly RuntimeLibrary[] = libraries;

/** The npm packages that have code left in the executable. */
export function bundledPackages({ outputs }: BuildMetafile): BundledPackage[] {
  const directories = Object.values(outputs)
    .flatMap(({ inputs }) => Object.entries(inputs))
    .filter(([, { bytesInOutput }]) => bytesInOutput > 0)
    .flatMap(([path]) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []);
  return [...new Set(directories)].sort().map((directory) => {
    const { name, version, license } = JSON.parse(readFileSync(join(directory, "package.json"), "utf8"));
    return { directory, name, version, license };
  });
}

/** The licences that are used for the runtime. Where a library offers a choice, it is the first. */
export function runtimeLicences(): string[] {
  const ids = RUNTIME_LIBRARIES.flatMap(
    ({ license }) => license.replace(/ (OR|WITH) [\w.+-]+/g, "").match(/[\w.+-]+/g) ?? [],
  );
  return [...new Set(ids)].filter((id) => id !== "AND").sort();
}
