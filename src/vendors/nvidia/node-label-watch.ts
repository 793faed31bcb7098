import { KubeClient } from "../../kube/client.ts";
import { credentialsFrom } from "../../kube/credentials.ts";
import { Informer } from "../../kube/informer.ts";
import { NODE, type Node } from "../../kube/node.ts";
import { systemClock } from "../../runtime/clock.ts";

/** Follows one label of one Node, for the life of the process. While the API server is away, the last value stays. */
export class NodeLabelWatch {
  value?: string;
  /** Why no value has been seen yet. */
  error?: string;

  constructor(nodeName: string, label: string, kubeconfig: string | undefined, onChange: () => void) {
    this.error = `the API server has not answered for the Node ${nodeName} yet`;
    const fail = (error: string | undefined): void => {
      if (this.error === undefined || error === undefined) return;
      this.error = error;
      onChange();
    };
    new Informer<Node>({
      client: new KubeClient(
        credentialsFrom(() => kubeconfig),
        systemClock,
      ),
      clock: systemClock,
      kind: NODE,
      fieldSelector: `metadata.name=${nodeName}`,
      keep: ({ metadata: { name, uid, resourceVersion, labels } }) => ({
        metadata: { name, uid, resourceVersion, labels },
      }),
      onChange: (_, node) => {
        if (!node) return;
        [this.value, this.error] = [node.metadata.labels?.[label], undefined];
        onChange();
      },
      onListed: () => fail(`the cluster has no Node named ${nodeName}`),
      onError: fail,
    });
  }
}
