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
