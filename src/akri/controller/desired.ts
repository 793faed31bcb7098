import { controlledBy, type Kind, type KubeObject, type Labels, type Metadata, type Ref } from "../../kube/objects.ts";
import { shorten, shortHash } from "../../model/names.ts";
import { resourceName } from "../names.ts";
import {
  AKRI_GROUP,
  CONFIGURATION,
  type Configuration,
  type EmbeddedSpec,
  INSTANCE,
  type Instance,
} from "../objects.ts";
import { CONFIGURATION_LABEL, CONTROLLER_LABEL, INSTANCE_LABEL, NODE_LABEL, SPEC_HASH_ANNOTATION } from "./objects.ts";

const PLACEHOLDER = "{{PLACEHOLDER}}";
/** The server refuses longer labels and Service names, so shortening them changes no name that worked under Akri. */
const MAX_LABEL_LENGTH = 63;

/** A Pod, Job or Service that should exist. */
export interface DesiredObject {
  readonly metadata: Ref & Required<Pick<Metadata, "labels" | "annotations" | "ownerReferences">>;
  readonly spec: EmbeddedSpec;
}

/** One broker Pod for each node that sees the device. */
export function brokerPods(configuration: Configuration, instance: Instance): DesiredObject[] {
  const template = configuration.spec?.brokerSpec?.brokerPodSpec;
  if (!template) return [];
  const { shared, nodes = [] } = instance.spec;
  // An unshared Instance lists two nodes only after a hash collision.
  // Their Pods would have one name, so the first wins.
  return (shared ? nodes : nodes.slice(0, 1)).map((node) => {
    const name = `${shared ? `${node}-` : ""}${namePrefix(instance)}-pod`;
    const labels = { ...brokerLabels(instance), [NODE_LABEL]: asLabel(node) };
    const spec = onNode(node, withDevice(instance, template));
    return { metadata: metadataOf(name, labels, template, INSTANCE, instance), spec };
  });
}

export function brokerJobs(configuration: Configuration, instance: Instance): DesiredObject[] {
  const template = configuration.spec?.brokerSpec?.brokerJobSpec;
  if (!template) return [];
  const name = asLabel(`${namePrefix(instance)}-${configuration.metadata.generation}-job`);
  const labels = brokerLabels(instance);
  // Drops the TTL. The finished Job is the only record that it has run, so one that expired would be created again.
  const { ttlSecondsAfterFinished: _, ...job } = template;
  const labelled = edit(job, ["template", "metadata", "labels"], (own) => ({ ...own, ...labels }));
  const spec = edit(labelled, ["template", "spec"], (pod) => withDevice(instance, pod));
  return [{ metadata: metadataOf(name, labels, template, INSTANCE, instance), spec }];
}

export function instanceServices(configuration: Configuration, instance: Instance): DesiredObject[] {
  return services(configuration.spec?.instanceServiceSpec, INSTANCE_LABEL, INSTANCE, instance);
}

export function configurationServices(configuration: Configuration): DesiredObject[] {
  return services(configuration.spec?.configurationServiceSpec, CONFIGURATION_LABEL, CONFIGURATION, configuration);
}

function services(
  template: EmbeddedSpec | null | undefined,
  label: string,
  kind: Kind,
  owner: KubeObject,
): DesiredObject[] {
  if (!template) return [];
  const labels = { [CONTROLLER_LABEL]: AKRI_GROUP, [label]: asLabel(owner.metadata.name) };
  const spec = edit(template, ["selector"], (own) => ({ ...own, ...labels }));
  return [{ metadata: metadataOf(asLabel(`${namePrefix(owner)}-svc`), labels, template, kind, owner), spec }];
}

function metadataOf(
  name: string,
  labels: Labels,
  template: EmbeddedSpec,
  ownerKind: Kind,
  owner: KubeObject,
): DesiredObject["metadata"] {
  return {
    namespace: owner.metadata.namespace,
    name,
    labels: { app: asLabel(name), [CONTROLLER_LABEL]: AKRI_GROUP, ...labels },
    // Hashes the user's spec, not ours, so that an upgrade of devplugd replaces nothing. The server sorts the keys.
    annotations: { [SPEC_HASH_ANNOTATION]: shortHash(JSON.stringify(template)) },
    ownerReferences: [{ ...controlledBy(ownerKind, owner), blockOwnerDeletion: true }],
  };
}

function brokerLabels({ metadata, spec }: Instance): Labels {
  return { [CONFIGURATION_LABEL]: asLabel(spec.configurationName), [INSTANCE_LABEL]: asLabel(metadata.name) };
}

function namePrefix({ metadata }: KubeObject): string {
  return metadata.name.replaceAll(".", "-");
}

function asLabel(text: string): string {
  return shorten(text, MAX_LABEL_LENGTH);
}

function withDevice(instance: Instance, pod: EmbeddedSpec): EmbeddedSpec {
  const resource = resourceName(instance.metadata.name);
  const fill = (amounts: unknown): unknown => {
    if (!isRecord(amounts) || !(PLACEHOLDER in amounts)) return amounts;
    const { [PLACEHOLDER]: amount, ...others } = amounts;
    return { ...others, [resource]: amount };
  };
  const inContainer = (container: unknown): unknown => {
    if (!isRecord(container) || !isRecord(container.resources)) return container;
    const { limits, requests } = container.resources;
    return { ...container, resources: { ...container.resources, limits: fill(limits), requests: fill(requests) } };
  };
  const inEach = (list: unknown): unknown => (Array.isArray(list) ? list.map(inContainer) : list);
  return { ...pod, containers: inEach(pod.containers), initContainers: inEach(pod.initContainers) };
}

function onNode(node: string, pod: EmbeddedSpec): EmbeddedSpec {
  const term = { matchFields: [{ key: "metadata.name", operator: "In", values: [node] }] };
  return edit(pod, ["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"], (required) => ({
    ...required,
    nodeSelectorTerms: [required.nodeSelectorTerms ?? [], term].flat(),
  }));
}

/** Copies `spec` with the map at a path changed or created. A value that is no map is left for the server to refuse. */
function edit(
  spec: EmbeddedSpec,
  [field, ...rest]: readonly string[],
  change: (inner: EmbeddedSpec) => EmbeddedSpec,
): EmbeddedSpec {
  if (field === undefined) return change(spec);
  const inner = spec[field] ?? {};
  return isRecord(inner) ? { ...spec, [field]: edit(inner, rest, change) } : spec;
}

function isRecord(value: unknown): value is EmbeddedSpec {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
