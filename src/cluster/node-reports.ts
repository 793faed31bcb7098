import { SLICE } from "../dra/objects.ts";
import type { KubeClient } from "../kube/client.ts";
import { ApiError } from "../kube/errors.ts";
import { NODE, type Node } from "../kube/node.ts";
import type { Kind, KubeObject } from "../kube/objects.ts";
import { driverNameOf } from "../model/names.ts";
import { DEVICE_OFFER, type DeviceOffer, selects } from "./objects.ts";
import { CONDITION, parseSummary, type ResourceSummary, SUMMARY_ANNOTATION, type Summary } from "./summary.ts";

/** Kubelet updates its Node every 10 s, and an agent answers an edited offer within 5 s. */
const LAG_MS = 20_000;

/** One node, as `status --cluster --json` prints it, so keys may be added but never changed. */
export interface NodeReport {
  readonly name: string;
  /** `silent` has reported once, but seems to have stopped, so the rest may be out of date. `absent` never has. */
  readonly agent: "reporting" | "silent" | "absent";
  /** Why it is not `reporting`. */
  readonly reason?: string;
  readonly version?: string;
  /** The condition DevicesReady. */
  readonly ready?: boolean;
  readonly problems: readonly string[];
  readonly resources: readonly ResourceSummary[];
}

export interface ClusterView {
  readonly offers: readonly DeviceOffer[];
  /** "NODE DRIVER" for each ResourceSlice. Absent if they cannot be listed. */
  readonly slices?: ReadonlySet<string>;
  readonly now: number;
}

export async function reportNodes(client: KubeClient): Promise<NodeReport[]> {
  const [offers = [], slices] = await Promise.all([listIfAllowed(client, DEVICE_OFFER), listIfAllowed(client, SLICE)]);
  const view = {
    offers,
    slices: slices && new Set(slices.map(({ spec }) => `${spec.nodeName} ${spec.driver}`)),
    now: Date.now(),
  };
  const reports: NodeReport[] = [];
  for await (const { items } of client.list(NODE)) reports.push(...items.map((node) => reportNode(node, view)));
  return reports;
}

async function listIfAllowed<T extends KubeObject>(client: KubeClient, kind: Kind<T>): Promise<T[] | undefined> {
  try {
    return (await Array.fromAsync(client.list(kind))).flatMap(({ items }) => items);
  } catch (error) {
    if (error instanceof ApiError && [403, 404].includes(error.status)) return undefined;
    throw error;
  }
}

export function reportNode(node: Node, view: ClusterView): NodeReport {
  const { name, annotations } = node.metadata;
  const annotation = annotations?.[SUMMARY_ANNOTATION];
  const summary = annotation === undefined ? undefined : parseSummary(annotation);
  if (!summary) {
    const reason =
      annotation === undefined
        ? "no agent with cluster: reports here"
        : "its report is damaged, or from a newer devplugd";
    return { name, agent: "absent", reason, problems: [], resources: [] };
  }
  const reason = silenceOf(node, summary, view);
  const { agentVersion: version, problems, resources } = summary;
  const ready = conditionOn(node, CONDITION)?.status === "True";
  return { name, agent: reason ? "silent" : "reporting", reason, version, ready, problems, resources };
}

/** An idle agent writes nothing, so that it has stopped shows only in what others say, and in an edit that it ignores. */
function silenceOf(node: Node, summary: Summary, { offers, slices, now }: ClusterView): string | undefined {
  const { name, labels } = node.metadata;
  if (conditionOn(node, "Ready")?.status === "Unknown") return "its kubelet has stopped reporting too";
  const isOld = (time = ""): boolean => now - Date.parse(time) > LAG_MS;
  const ignored = offers.find((offer) => {
    const { name, generation = 0, creationTimestamp, managedFields = [] } = offer.metadata;
    const isUnseen =
      selects(offer, labels) && (Object.hasOwn(summary.offers, name) ? summary.offers[name] : 0) !== generation;
    return isUnseen && isOld(creationTimestamp) && managedFields.every(({ time }) => !time || isOld(time));
  });
  if (ignored) return `it has not taken up DeviceOffer ${ignored.metadata.name}`;
  if (!isOld(conditionOn(node, CONDITION)?.lastHeartbeatTime)) return undefined;
  const dropped = summary.resources.find(
    ({ name: resource, api, allocatable }) =>
      allocatable &&
      (api === "dra"
        ? slices?.has(`${name} ${driverNameOf(resource)}`) === false
        : (node.status?.allocatable?.[resource] ?? "0") === "0"),
  );
  return dropped && `kubelet no longer has the devices of ${dropped.name}`;
}

function conditionOn(
  { status }: Node,
  type: string,
): { readonly status: string; readonly lastHeartbeatTime?: string } | undefined {
  return status?.conditions?.find((condition) => condition.type === type);
}
