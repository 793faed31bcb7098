import { join } from "node:path";
import * as v from "valibot";
import type { Config, Directories } from "../config/config.ts";
import { StoredFile } from "../runtime/stored-file.ts";
import { Offer, selectOffers } from "./offer-selection.ts";

const Stored = v.object({ offers: v.array(Offer) });

export type OfferStore = StoredFile<typeof Stored>;

/** The last good version of each offer for this node, so that it boots and serves with the API server away. */
export function offerStoreIn({ state }: Pick<Directories, "state">): OfferStore {
  return new StoredFile(join(state, "offers.json"), Stored);
}

/** For commands: the config with the resources that the agent last took from offers. */
export async function withStoredOffers(config: Config): Promise<Config> {
  if (!config.cluster) return config;
  const { content } = await offerStoreIn(config.directories).read();
  const { resources } = await selectOffers(content?.offers ?? [], [], config);
  return { ...config, resources: [...config.resources, ...resources] };
}
