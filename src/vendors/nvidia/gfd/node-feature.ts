import { KubeClient } from "../../../kube/client.ts";
import { credentialsFrom } from "../../../kube/credentials.ts";
import { controllerOf, type Kind, type KubeObject, type Labels, type OwnerReference } from "../../../kube/objects.ts";
import { POD } from "../../../kube/pod.ts";
import type { Clock } from "../../../runtime/clock.ts";
import type { NodeFeatureTarget } from "./settings.ts";

interface NodeFeature extends KubeObject {
  readonly spec?: { readonly labels?: Labels; readonly features?: object };
}

const NODE_FEATURE: Kind<NodeFeature> = {
  apiVersion: "nfd.k8s-sigs.io/v1alpha1",
  kind: "NodeFeature",
  plural: "nodefeatures",
};
const NODE_NAME_LABEL = "nfd.node.kubernetes.io/node-name";

/** Keeps the labels in the node's NodeFeature, from which Node Feature Discovery puts them on the Node. */
export class NodeFeatureWriter {
  private readonly client: KubeClient;

  constructor(
    private readonly target: NodeFeatureTarget,
    clock: Clock,
  ) {
    this.client = new KubeClient(
      credentialsFrom(() => target.kubeconfig),
      clock,
      { rate: target.rate },
    );
  }

  async write(labels: Labels): Promise<void> {
    const { nodeName, namespace } = this.target;
    const ref = { namespace, name: `nvidia-features-for-${nodeName}` };
    const metadata = { ...ref, labels: { [NODE_NAME_LABEL]: nodeName }, ownerReferences: await this.owners() };
    const spec = { labels, features: { flags: {}, attributes: {}, instances: {} } };
    const stored = await this.client.get(NODE_FEATURE, ref);
    if (!stored) return void (await this.client.create(NODE_FEATURE, { metadata, spec }));
    const wanted = { ...stored, metadata: { ...stored.metadata, ...metadata }, spec };
    const essence = (one: NodeFeature): unknown => [
      one.metadata.labels,
      one.metadata.ownerReferences,
      one.spec?.labels ?? {},
    ];
    if (!Bun.deepEquals(essence(stored), essence(wanted))) await this.client.update(NODE_FEATURE, wanted);
  }

  /** In a DaemonSet's pod, the object is collected with the pod and the DaemonSet. */
  private async owners(): Promise<OwnerReference[] | undefined> {
    const { namespace, podName: name } = this.target;
    const pod = name ? await this.client.get(POD, { namespace, name }) : undefined;
    const owner = pod && controllerOf(pod);
    if (!pod || owner?.kind !== "DaemonSet") return undefined;
    return [
      { apiVersion: owner.apiVersion, kind: owner.kind, name: owner.name, uid: owner.uid, controller: true },
      { apiVersion: POD.apiVersion, kind: POD.kind, name: pod.metadata.name, uid: pod.metadata.uid },
    ];
  }
}
