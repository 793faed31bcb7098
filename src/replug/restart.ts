import type { KubeClient } from "../kube/client.ts";
import { POD, type Pod, uidOnNode } from "../kube/pod.ts";
import type { Container, ContainerRuntime } from "../kubelet/container-runtime.ts";

const MAX_GRACE_SECONDS = 10;

/** Stops a container so that kubelet starts it again. Throws, having stopped nothing, unless kubelet is sure to. */
export async function restartContainer(
  container: Container,
  client: KubeClient,
  runtime: ContainerRuntime,
): Promise<void> {
  const pod = await client.get(POD, { namespace: container.namespace, name: container.pod }, { timeoutMs: 5000 });
  await runtime.stop(container.id, graceSecondsFor(pod, container));
}

/** Throws if kubelet might not start the container again. */
export function graceSecondsFor(
  pod: Pod | undefined,
  { podUid, container }: Pick<Container, "podUid" | "container">,
): number {
  if (!pod?.spec || uidOnNode(pod) !== podUid || pod.metadata.deletionTimestamp)
    throw new Error("its pod is being deleted");
  const {
    containers,
    initContainers = [],
    restartPolicy,
    terminationGracePeriodSeconds = MAX_GRACE_SECONDS,
  } = pod.spec;
  const own = [...containers, ...initContainers].find(({ name }) => name === container);
  const policy = own?.restartPolicy ?? restartPolicy;
  if (!own || policy === "Never") throw new Error("kubelet would not start it again");
  // Unless it is always restarted, a program that exits 0 on SIGTERM would count as completed.
  const isAlways = policy === "Always" && (containers.includes(own) || own.restartPolicy === "Always");
  return isAlways ? Math.min(terminationGracePeriodSeconds, MAX_GRACE_SECONDS) : 0;
}
