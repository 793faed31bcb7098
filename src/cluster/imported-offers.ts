import { stringify } from "yaml";
import { toDnsLabel } from "../model/names.ts";
import { InputError } from "../runtime/errors.ts";
import type { ConfigsByLabel, NativeConfig } from "../vendors/vendor.ts";
import { DEVICE_OFFER } from "./objects.ts";
import { NODE_ONLY_KEYS } from "./offer-rules.ts";

type Tree = Record<string, unknown>;

/** A DeviceOffer for each named config, and one for the nodes without the label. */
export function offersFor({ label, byName, unlabelled, nodeSelector }: ConfigsByLabel): {
  text: string;
  warnings: string[];
} {
  const names = [...byName.keys()];
  const unusable = names.find((name) => !/^[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$/.test(name));
  if (unusable !== undefined)
    throw new InputError(`no label can name the config ${JSON.stringify(unusable)}; rename it`);
  const forNodes = new Set<string>();
  const offer = (name: string, config: NativeConfig, operator: "In" | "NotIn", values: readonly string[]): object => {
    const matchExpressions = values.length > 0 ? [{ key: label, operator, values }] : undefined;
    const hasSelector = matchExpressions || Object.keys(nodeSelector ?? {}).length > 0;
    return {
      apiVersion: DEVICE_OFFER.apiVersion,
      kind: DEVICE_OFFER.kind,
      metadata: { name },
      spec: {
        nodeSelector: hasSelector ? { matchLabels: nodeSelector, matchExpressions } : undefined,
        resources: withoutNodeSettings(config, forNodes),
      },
    };
  };
  const offers = [
    ...Array.from(byName, ([name, config]) => offer(toDnsLabel(`nvidia-${name}`), config, "In", [name])),
    ...(unlabelled ? [offer("nvidia", unlabelled, "NotIn", names)] : []),
  ];
  return {
    text: offers
      .map((one) => stringify(one, { lineWidth: 0, version: "1.1", aliasDuplicateObjects: false }))
      .join("---\n"),
    warnings: Array.from(forNodes, (setting) => `set ${setting} in the nodes' own config, since a DeviceOffer cannot`),
  };
}

/** The config's resources. What only a node's own config can hold is added to `forNodes`. */
function withoutNodeSettings({ resources = [], ...rest }: NativeConfig, forNodes: Set<string>): object[] {
  const note = (path: string, value: unknown): unknown => forNodes.add(`${path} to ${JSON.stringify(value)}`);
  for (const [section, values] of Object.entries(rest as Record<string, Tree>)) {
    for (const [key, value] of Object.entries(values)) note(`${section}.${key}`, value);
  }
  return structuredClone(resources).map((resource) => {
    const nvidia: Tree = resource.nvidia ?? {};
    if (nvidia.mpsRoot) note("cluster.allowMounts", [nvidia.mpsRoot]);
    for (const path of NODE_ONLY_KEYS) {
      const [key = "", section] = path.split(".").reverse();
      const holder = (section ? nvidia[section] : nvidia) as Tree | undefined;
      if (holder?.[key] !== undefined) note(`cluster.nvidia.${path}`, holder[key]);
      delete holder?.[key];
    }
    return resource;
  });
}
