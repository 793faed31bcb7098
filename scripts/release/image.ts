import { cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";
import { put } from "../../src/install/changes.ts";
import { VERSION } from "../../src/version.ts";
import { ARCHITECTURES, type Architecture, type Job, type Product } from "./product.ts";
import { copy, putLicences, putProgram, putProgramLinks, tarOf } from "./tree.ts";

/** As in the chart's values. No registry has it: import it on each node, or push it to one under another name. */
const NAME = `localhost/devplugd:${VERSION}`;
const MEDIA = "application/vnd.oci.image";
const LIBRARIES = ["libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"];

interface Descriptor {
  readonly mediaType: string;
  readonly digest: string;
  readonly size: number;
}

/** An OCI image of one layer: the executable, and Debian's glibc. Docker's index is in it too, for `docker load`. */
export async function buildImage(product: Product, { work, out, level, time }: Job): Promise<string> {
  const { architecture } = product;
  const [root, layout] = [join(work, "image-root"), join(work, "image")];
  putProgram(product, join(root, "usr/bin/devplugd"));
  putProgramLinks(join(root, "usr/bin"));
  putLicences(product, join(root, "usr/share/licenses/devplugd"));
  await putGlibc(architecture, root, work);
  mkdirSync(join(root, "tmp"));

  mkdirSync(join(layout, "blobs/sha256"), { recursive: true });
  const pathOf = ({ digest }: Descriptor): string => `blobs/${digest.replace(":", "/")}`;
  const blob = (type: string, bytes: Uint8Array): Descriptor => {
    const descriptor = { mediaType: `${MEDIA}.${type}`, digest: digestOf(bytes), size: bytes.length };
    writeFileSync(join(layout, pathOf(descriptor)), bytes);
    return descriptor;
  };
  const json = (type: string, value: object): Descriptor => blob(`${type}.v1+json`, Buffer.from(JSON.stringify(value)));

  const tar = await tarOf(root, time, ".");
  const layer = blob("layer.v1.tar+gzip", Bun.gzipSync(tar, { level }));
  const platform = { architecture, os: "linux" };
  const config = json("config", {
    ...platform,
    config: { Entrypoint: ["/usr/bin/devplugd"], Cmd: ["run"], Env: environment() },
    rootfs: { type: "layers", diff_ids: [digestOf(tar)] },
  });
  const manifest = json("manifest", {
    schemaVersion: 2,
    mediaType: `${MEDIA}.manifest.v1+json`,
    config,
    layers: [layer],
  });
  const annotations = { "io.containerd.image.name": NAME, "org.opencontainers.image.ref.name": NAME };
  const files = {
    "oci-layout": { imageLayoutVersion: "1.0.0" },
    "index.json": { schemaVersion: 2, manifests: [{ ...manifest, platform, annotations }] },
    "manifest.json": [{ Config: pathOf(config), RepoTags: [NAME], Layers: [pathOf(layer)] }],
  };
  for (const [name, content] of Object.entries(files)) put(join(layout, name), JSON.stringify(content));

  const file = join(out, `devplugd-${VERSION}-image-${architecture}.tar`);
  writeFileSync(file, await tarOf(layout, time, "blobs", ...Object.keys(files)));
  return file;
}

/** The runtime's settings are those of the Containerfile. PATH is for the host's programs, which the chart's installer runs. */
function environment(): string[] {
  const settings = /^ENV (.*)$/m.exec(readFileSync("packaging/container/Containerfile", "utf8"))?.[1]?.split(" ") ?? [];
  return [...settings, "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"];
}

/** Takes this machine's own, or Debian's for cross-building, which is fetched unless it is installed. */
async function putGlibc(architecture: Architecture, root: string, work: string): Promise<void> {
  const { rpm: machine, loader } = ARCHITECTURES[architecture];
  const triplet = `${machine}-linux-gnu`;
  const isNative = existsSync(`/usr/lib/${triplet}/libc.so.6`);
  const [name, libraries] = isNative
    ? ["libc6", `usr/lib/${triplet}`]
    : [`libc6-${architecture}-cross`, `usr/${triplet}/lib`];
  let from = "/";
  if (!existsSync(join(from, libraries, "libc.so.6"))) {
    from = join(work, name);
    const fetched = await $`apt-get download ${name} && dpkg-deb --extract ${name}_*.deb ${from}`
      .cwd(work)
      .nothrow()
      .quiet();
    if (fetched.exitCode !== 0)
      throw new Error(`The image needs Debian's ${name}; install it, or run apt-get update:\n${fetched.stderr}`);
  }
  for (const library of LIBRARIES) copy(join(from, libraries, library), join(root, "lib", triplet, library), 0o755);
  copy(join(from, libraries, loader.replace(/.*\//, "")), join(root, loader), 0o755);
  cpSync(join(from, "usr/share/doc", name, "copyright"), join(root, "usr/share/licenses/glibc/copyright"), {
    dereference: true,
  });
}

function digestOf(bytes: Uint8Array): string {
  return `sha256:${Bun.CryptoHasher.hash("sha256", bytes, "hex")}`;
}
