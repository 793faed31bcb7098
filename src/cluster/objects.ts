import type { V1LabelSelector } from "@kubernetes/client-node";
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

/** The values of this label that the offer's selector asks for. Undefined if it does not look at the label. */
export function valuesSelected({ spec }: DeviceOffer, label: string): string[] | undefined {
  const { matchLabels = {}, matchExpressions = [] } = spec?.nodeSelector ?? {};
  const expressions = matchExpressions.filter(({ key }) => key === label);
  const exact = matchLabels[label];
  if (exact === undefined && expressions.length === 0) return undefined;
  return [exact ?? [], ...expressions.map(({ operator, values = [] }) => (operator === "In" ? values : []))].flat();
}

/** Whether the offer is for a node with these labels. An unknown operator matches none. */
export function selects({ spec }: DeviceOffer, labels: Labels = {}): boolean {
  const { matchLabels = {}, matchExpressions = [] } = spec?.nodeSelector ?? {};
  const labelOf = (key: string): string | undefined => (Object.hasOwn(labels, key) ? labels[key] : undefined);
  return (
    Object.entries(matchLabels).every(([key, value]) => labelOf(key) === value) &&
    matchExpressions.every(({ key, operator, values = [] }) => {
      const value = labelOf(key);
      const isIn = value !== undefined && values.includes(value);
      return (
        { In: isIn, NotIn: !isIn, Exists: value !== undefined, DoesNotExist: value === undefined }[operator] === true
      );
    })
  );
}
