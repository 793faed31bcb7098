import { hostname } from "node:os";
import { join } from "node:path";
import type { KubeletSettings } from "../kubelet/directories.ts";
import { defaultSocketName, driverNameOf, type ReplicaIdScheme } from "../model/names.ts";
import type { Placement } from "../model/placement.ts";
import type { Route } from "../model/resource.ts";
import type { LogFormat, LogLevel } from "../runtime/log.ts";
import type { AkriSettings } from "./akri-schema.ts";
import { inputErrors } from "./errors.ts";
import { DEFAULT_GRACE_SECONDS } from "./handler-schema.ts";
import type { NvidiaPaths } from "./nvidia-schema.ts";
import { replicaIdsOf, type WrittenResource } from "./resource-schema.ts";
import { type ConfigFile, FileSchema } from "./schema.ts";
import { type Located, readYaml } from "./yaml-reader.ts";

export interface ResourceSpec extends WrittenResource {
  readonly placement: Placement | "none";
  readonly replicaIds: ReplicaIdScheme;
  readonly vanished: NonNullable<WrittenResource["vanished"]>;
  readonly registerEmpty: boolean;
  readonly socket: string;
  readonly registration: Route;
}

export const DEFAULT_DIRECTORIES = {
  state: "/var/lib/devplugd",
  runtime: "/run/devplugd",
  sys: "/sys",
  dev: "/dev",
  udev: "/run/udev",
  cdi: "/var/run/cdi",
  handlers: "/var/lib/akri",
};
export type Directories = Readonly<typeof DEFAULT_DIRECTORIES>;

/** Each resource has its own state directory, so that two agents on a node never write the same file. */
export function stateDirectoryOf({ state }: Pick<Directories, "state">, resource: string): string {
  return join(state, "resources", resource);
}

/** The paths on this node: kubelet's and the agent's own. */
export interface Settings {
  readonly kubelet: KubeletSettings;
  readonly directories: Directories;
}

/** All files merged, with the defaults filled in. */
export interface Config extends Settings {
  readonly resources: readonly ResourceSpec[];
  readonly registration: Route;
  readonly cluster?: { readonly allowMounts: readonly string[]; readonly nvidia?: NvidiaPaths };
  readonly akri?: AkriSettings;
  readonly handlers: { readonly graceSeconds: number };
  readonly kubeconfig?: string;
  readonly nodeName?: string;
  readonly listen?: string;
  readonly log: { readonly level: LogLevel; readonly format: LogFormat };
}

/** Whether the config names resources, or a way to get some. */
export function offersAnything({ resources, akri, cluster }: Config): boolean {
  return resources.length > 0 || akri !== undefined || cluster !== undefined;
}

/** The configured name, else NODE_NAME, else the host name in lower case, which is kubelet's default. */
export function nodeNameOf({ nodeName }: Config): string {
  return nodeName ?? (process.env.NODE_NAME || hostname().toLowerCase());
}

export function usesHandlers({ akri, resources }: Config): boolean {
  return akri !== undefined || resources.some(({ handler }) => handler);
}

export interface ConfigText {
  readonly file: string;
  readonly text: string;
}

export type ConfigDocument = Located<ConfigFile>;

export function parseConfig(texts: readonly ConfigText[]): Config {
  return mergeDocuments(texts.flatMap(parseFile));
}

export function parseFile({ file, text }: ConfigText): ConfigDocument[] {
  return readYaml(file, text, FileSchema);
}

/** Concatenates the resources, and throws if two clash. For any other key the last document wins. */
export function mergeDocuments(documents: readonly ConfigDocument[]): Config {
  const files = documents.map(({ value }) => value);
  const route = valuesOf(files, "registration").at(-1) ?? "direct";
  const [akri, cluster] = [valuesOf(files, "akri"), valuesOf(files, "cluster")];
  return {
    resources: collectResources(documents, route),
    registration: route,
    cluster: cluster.length > 0 ? merge<NonNullable<Config["cluster"]>>({ allowMounts: [] }, cluster) : undefined,
    akri: akri.length > 0 ? merge<AkriSettings>({}, akri) : undefined,
    handlers: merge({ graceSeconds: DEFAULT_GRACE_SECONDS }, valuesOf(files, "handlers")),
    kubeconfig: valuesOf(files, "kubeconfig").at(-1),
    nodeName: valuesOf(files, "nodeName").at(-1),
    ...settingsOf(files),
    listen: valuesOf(files, "listen").at(-1),
    log: merge<Config["log"]>({ level: "info", format: "text" }, valuesOf(files, "log")),
  };
}

export function settingsOf(files: readonly Pick<ConfigFile, keyof Settings>[]): Settings {
  const [kubelet, directories] = [valuesOf(files, "kubelet"), valuesOf(files, "directories")];
  return { kubelet: merge<KubeletSettings>({}, kubelet), directories: merge(DEFAULT_DIRECTORIES, directories) };
}

function valuesOf<File, Key extends keyof File>(files: readonly File[], key: Key): NonNullable<File[Key]>[] {
  return files.flatMap((file) => (file[key] ? [file[key]] : []));
}

function merge<Section extends object>(defaults: Section, sections: Partial<Section>[]): Section {
  return Object.assign({}, defaults, ...sections);
}

/** The names that no other resource may use too. */
export function uniqueNamesOf({ name, api, socket = defaultSocketName(name) }: WrittenResource): string[] {
  return [`the resource ${name}`, api === "dra" ? `the driver ${driverNameOf(name)}` : `the socket ${socket}`];
}

function collectResources(documents: readonly ConfigDocument[], route: Route): ResourceSpec[] {
  const errors: string[] = [];
  const taken = new Map<string, string>();
  const resources = documents.flatMap(({ value, where }) =>
    value.resources.map((written, index) => {
      const spec = withDefaults(written, route);
      const here = where(["resources", index, "name"]);
      const uses = uniqueNamesOf(spec);
      const clash = uses.find((use) => taken.has(use));
      if (clash) errors.push(`${here}: ${clash} is already defined at ${taken.get(clash)}`);
      else for (const use of uses) taken.set(use, here);
      return spec;
    }),
  );
  if (errors.length > 0) throw inputErrors(errors);
  return resources;
}

export function withDefaults(written: WrittenResource, route: Route): ResourceSpec {
  const replicaIds = replicaIdsOf(written);
  return {
    // A preferred allocation would override the pairing of sibling threads in StarlingX's kubelet.
    placement: written.isolatedCpus ? "none" : "spread",
    replicaIds,
    vanished: replicaIds === "sha1" || replicaIds === "index" ? "remove" : "unhealthy-while-held",
    registerEmpty: !written.isolatedCpus,
    socket: defaultSocketName(written.name),
    registration: route,
    ...written,
  };
}
