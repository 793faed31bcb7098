import type { Config, ResourceSpec } from "../config/config.ts";
import type { Labels } from "../kube/objects.ts";
import { GPU_CONFIG_LABEL } from "../model/names.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Problems } from "../runtime/problems.ts";
import { sharedCall } from "../runtime/shared-call.ts";
import { isUnread } from "../runtime/stored-file.ts";
import { some } from "../runtime/text.ts";
import { type DeviceOffer, selects, termMatches, termsOf } from "./objects.ts";
import { type Offer, type OfferSelection, selectOffers } from "./offer-selection.ts";
import type { OfferStore } from "./offer-store.ts";

/** The offers for this node: as the API server last had them, and until it has answered, as they were stored. */
export class Offers {
  /** By name, the generation of each offer that selects this node. Absent until the API server has answered. */
  generations?: Readonly<Record<string, number>>;
  selection: OfferSelection = { lastGood: [], resources: [], rejections: [] };
  private live?: readonly Offer[];
  private stored?: readonly Offer[];
  private readError?: string;

  constructor(
    private readonly store: OfferStore,
    private readonly problems: Problems,
  ) {}

  /** Whether `resolve` should be called again, since it could not read the stored offers. */
  get isUnknown(): boolean {
    return !this.live && !this.stored;
  }

  /** Takes a complete list, and says whether this node's share of it has changed. */
  update(all: Iterable<DeviceOffer>, nodeLabels: Labels | undefined): boolean {
    const own = this.select([...all], nodeLabels);
    const before = [this.live, this.generations];
    this.generations = Object.fromEntries(own.map(({ metadata }) => [metadata.name, metadata.generation ?? 0]));
    this.live = own.map(({ metadata: { name, uid, creationTimestamp = "" }, spec }) => ({
      name,
      uid,
      createdAt: creationTimestamp,
      resources: spec?.resources ?? [],
    }));
    return !Bun.deepEquals(before, [this.live, this.generations]);
  }

  /** As with NVIDIA's config-manager, a label that names no GPU config changes nothing, so a typo takes no GPU away. */
  private select(all: readonly DeviceOffer[], nodeLabels: Labels | undefined): DeviceOffer[] {
    const name = nodeLabels?.[GPU_CONFIG_LABEL];
    const isConfigTerm = ({ key }: { key: string }): boolean => key === GPU_CONFIG_LABEL;
    // The offers that this node chooses among by the label.
    const configs = all.filter((offer) => {
      const terms = termsOf(offer);
      return terms.some(isConfigTerm) && terms.every((term) => isConfigTerm(term) || termMatches(term, nodeLabels));
    });
    const terms = configs.flatMap(termsOf).filter(isConfigTerm);
    const names = terms.flatMap(({ operator, values = [] }) => (operator === "In" ? values : []));
    const takesAnyName = terms.some(({ operator }) => operator === "Exists");
    const isWrong = !!name && names.length > 0 && !names.includes(name) && !takesAnyName;
    const isInUse = ({ metadata }: DeviceOffer): boolean =>
      (this.live ?? this.stored ?? []).some(({ uid }) => uid === metadata.uid);
    const message = `the label ${GPU_CONFIG_LABEL} is ${JSON.stringify(name)}, but the DeviceOffers are for ${some(names.sort(), 20)}`;
    const effect = configs.some(isInUse) ? "the GPUs stay as they were" : "this node uses none of them";
    this.problems.set("offer label", undefined, isWrong ? [`${message}; ${effect}`] : []);
    return all.filter((offer) => (isWrong && configs.includes(offer) ? isInUse(offer) : selects(offer, nodeLabels)));
  }

  /** The resources that the offers add to this config. Calls must not overlap. */
  async resolve(config: Config): Promise<readonly ResourceSpec[]> {
    if (!this.stored) {
      const { content, readError } = await this.store.read();
      if (!isUnread(readError)) this.stored = content?.offers ?? [];
      this.readError = readError?.message;
    }
    const earlier = [...this.selection.lastGood, ...(this.stored ?? [])];
    const { live } = this;
    this.selection = await selectOffers(live ?? this.stored ?? [], earlier, config);
    if (live) [this.stored, this.readError] = [this.selection.lastGood, undefined];
    this.problems.set(
      "offer",
      undefined,
      this.selection.rejections.map(({ message }) => message),
    );
    void this.save();
    return this.selection.resources;
  }

  /** Writes only what has changed, so calling it again retries a failed write. */
  readonly save: () => Promise<void> = sharedCall(async () => {
    const offers = this.live && this.stored;
    const error = offers && (await this.store.overwrite({ offers: [...offers] }).catch(messageOf));
    const errors = [this.readError, error].filter(Boolean);
    this.problems.set(
      "offers-file",
      undefined,
      errors.map((one) => `${one}; a boot has no offers until the API server answers`),
    );
  });

  /** For a node that no longer takes offers. */
  async forget(): Promise<void> {
    [this.live, this.stored, this.readError] = [undefined, [], undefined];
    for (const topic of ["offer", "offer label"] as const) this.problems.set(topic, undefined, []);
    await this.save();
    await this.store.remove();
  }
}
