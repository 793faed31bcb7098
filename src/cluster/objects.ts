import type { V1LabelSelector, V1LabelSelectorRequirement } from "@kubernetes/client-node";
import type { Kind, KubeObject, Labels, Wire } from "../kube/objects.ts";

export const GROUP = "devplugd.io";

export interface DeviceOffer extends KubeObject {
  readonly spec?: { readonly nodeSelector?: Wire<V1LabelSelector>; readonly resources?: unknown };
}

export const DEVICE_OFFER: Kind<DeviceOffer> = {
  apiVersion: `${GROUP}/v1`,
  kind: "DeviceOffer",
  plural: "deviceoffers",
};

type Term = Wire<V1LabelSelectorRequirement>;

/** The offer's selector as one list of terms, all of which must match. */
export function termsOf({ spec }: DeviceOffer): Term[] {
  const { matchLabels = {}, matchExpressions = [] } = spec?.nodeSelector ?? {};
  const exact = Object.entries(matchLabels).map(([key, value]): Term => ({ key, operator: "In", values: [value] }));
  return [...exact, ...matchExpressions];
}

/** An unknown operator matches no node. */
export function termMatches({ key, operator, values = [] }: Term, labels: Labels = {}): boolean {
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  const isIn = value !== undefined && values.includes(value);
  return { In: isIn, NotIn: !isIn, Exists: value !== undefined, DoesNotExist: value === undefined }[operator] === true;
}

/** Whether the offer is for a node with these labels. */
export function selects(offer: DeviceOffer, labels?: Labels): boolean {
  return termsOf(offer).every((term) => termMatches(term, labels));
}
