import { createHash } from "node:crypto";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";
import { Command, Option } from "commander";
import { VERSION } from "../../src/version.ts";
import { commitTime } from "../commit.ts";
import { buildChart } from "./chart.ts";
import { buildDeb } from "./deb.ts";
import { buildImage } from "./image.ts";
import { ARCHITECTURES, type Architecture, buildProduct, installRuntimes } from "./product.ts";
import { buildRpm } from "./rpm.ts";
import { buildTarball } from "./tarball.ts";

const BUILDERS = {
  tar: { build: buildTarball, program: "tar", debianPackage: "tar" },
  deb: { build: buildDeb, program: "dpkg-deb", debianPackage: "dpkg" },
  rpm: { build: buildRpm, program: "rpmbuild", debianPackage: "rpm" },
  image: { build: buildImage, program: "tar", debianPackage: "tar" },
};

const command = new Command("bun run release")
  .description("Builds the tarballs, packages and images and the Helm chart, with their SBOMs and checksums")
  .addOption(choiceOption("--arch <names...>", Object.keys(ARCHITECTURES)))
  .addOption(choiceOption("--format <names...>", Object.keys(BUILDERS)))
  .option("--out <directory>", "where the files go", "dist")
  .option("--no-compress", "skip compression, for a quick try")
  .parse();
const options = command.opts<{
  arch: Architecture[];
  format: (keyof typeof BUILDERS)[];
  out: string;
  compress: boolean;
}>();

const builders = options.format.map((format) => BUILDERS[format]);
for (const { program, debianPackage } of builders) {
  if (!Bun.which(program)) command.error(`${program} is missing; Debian has it in the package ${debianPackage}.`);
}

// Whatever the builder's umask, every user must be able to read what is installed.
process.umask(0o022);
const out = resolve(options.out);
mkdirSync(out, { recursive: true });
await installRuntimes();

const time = await commitTime();
const files: string[] = [];
for (const architecture of options.arch) {
  const work = mkdtempSync(join(tmpdir(), "devplugd-release-"));
  try {
    const product = await buildProduct(architecture, work);
    const level = options.compress ? 9 : 0;
    for (const { build } of builders) files.push(await build(product, { work, out, level, time }));
    const sbom = join(out, `devplugd-${VERSION}-linux-${architecture}.cdx.json`);
    writeFileSync(sbom, product.sbom);
    files.push(sbom);
    const needsChart = options.format.includes("image") && architecture === options.arch.at(-1);
    if (needsChart) files.push(await buildChart({ work: join(work, "chart"), out, time }));
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}

const sums = files.map(
  (file) => `${createHash("sha256").update(readFileSync(file)).digest("hex")}  ${basename(file)}\n`,
);
writeFileSync(join(out, "SHA256SUMS"), sums.join(""));
console.log([...files, join(out, "SHA256SUMS")].join("\n"));

function choiceOption(flags: string, choices: string[]): Option {
  return new Option(flags, "only these").choices(choices).default(choices, "all");
}
