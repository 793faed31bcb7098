import * as v from "valibot";
import { type Config, type ResourceSpec, uniqueNamesOf, withDefaults } from "../config/config.ts";
import type { NvidiaPaths } from "../config/nvidia-schema.ts";
import { ResourceSchema, type WrittenResource } from "../config/resource-schema.ts";
import { readYaml } from "../config/yaml-reader.ts";
import { messageOf } from "../runtime/errors.ts";
import { refusalOf } from "./offer-rules.ts";

const Spec = v.strictObject({ resources: v.optional(v.array(ResourceSchema), []) });

/** One version of a DeviceOffer that selects this node. */
export const Offer = v.object({ name: v.string(), uid: v.string(), createdAt: v.string(), resources: v.unknown() });
export type Offer = v.InferOutput<typeof Offer>;

export interface Rejection {
  readonly offer: Offer;
  readonly message: string;
}

export interface OfferSelection {
  /** The version of each offer that is in use. */
  readonly lastGood: readonly Offer[];
  readonly resources: readonly ResourceSpec[];
  readonly rejections: readonly Rejection[];
}

/**
 * Works out what the offers add to a config. A bad offer gives way to its last good version. Where two resources have
 * one name, the node's own wins, and else that of the older offer.
 */
export async function selectOffers(
  offers: readonly Offer[],
  earlier: readonly Offer[],
  config: Config,
): Promise<OfferSelection> {
  const [lastGood, resources, rejections]: [Offer[], ResourceSpec[], Rejection[]] = [[], [], []];
  const owners = new Map(config.resources.flatMap(uniqueNamesOf).map((name) => [name, "this node's own config"]));
  const order = ({ createdAt, name }: Offer): string => `${createdAt} ${name}`;
  for (const offer of offers.toSorted((one, other) => (order(one) < order(other) ? -1 : 1))) {
    let version: Offer | undefined = offer;
    let specs: ResourceSpec[] | undefined;
    try {
      specs = await parseOffer(offer, config);
    } catch (error) {
      version = earlier.find(({ uid }) => uid === offer.uid);
      specs = version && (await parseOffer(version, config).catch(() => undefined));
      const outcome = specs ? "its last good version stays in use" : "it is not used";
      rejections.push({ offer, message: `${messageOf(error).replaceAll("\n", "; ")}; ${outcome}` });
    }
    // Kept even if this config refuses it, so that it is there at once when the config is put right.
    if (version) lastGood.push(version);
    for (const spec of specs ?? []) {
      const names = uniqueNamesOf(spec);
      const clash = names.find((name) => owners.has(name));
      if (clash) {
        rejections.push({
          offer,
          message: `DeviceOffer ${offer.name}: ${clash} is left out, since ${owners.get(clash)} has it`,
        });
        continue;
      }
      for (const name of names) owners.set(name, `DeviceOffer ${offer.name}`);
      resources.push(spec);
    }
  }
  return { lastGood, resources, rejections };
}

async function parseOffer({ name, resources }: Offer, { cluster, registration }: Config): Promise<ResourceSpec[]> {
  const where = `DeviceOffer ${name}`;
  const written = readYaml(where, JSON.stringify({ resources }), Spec, { converted: true }).flatMap(
    ({ value }) => value.resources,
  );
  for (const resource of written) {
    const refusal = await refusalOf(resource, cluster?.allowMounts ?? []).catch(messageOf);
    if (refusal) throw new Error(`${where}: ${resource.name}: ${refusal}`);
  }
  return written.map((resource) => withDefaults(withNodePaths(resource, cluster?.nvidia), registration));
}

function withNodePaths(resource: WrittenResource, paths: NvidiaPaths = {}): WrittenResource {
  const { nvidia } = resource;
  return nvidia ? { ...resource, nvidia: { ...nvidia, ...paths, cdi: { ...nvidia.cdi, ...paths.cdi } } } : resource;
}
