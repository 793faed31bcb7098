import type { RbacV1Subject, V1PolicyRule, V1Role, V1RoleBinding, V1ServiceAccount } from "@kubernetes/client-node";
import type { Ref, Wire } from "./objects.ts";

const apiVersion = "rbac.authorization.k8s.io/v1";

type Rule = Wire<V1PolicyRule>;

export interface Rights {
  readonly cluster: readonly Rule[];
  /** Rules for the account's own namespace. */
  readonly local?: readonly Rule[];
  /** Rules for each of the given namespaces. */
  readonly within?: {
    readonly purpose: string;
    readonly namespaces: readonly string[];
    readonly rules: readonly Rule[];
  };
}

export function allow(apiGroup: string, resources: readonly string[], verbs: readonly string[]): Rule {
  return { apiGroups: [apiGroup], resources, verbs };
}

/**
 * The ServiceAccount `devplugd-ROLE` and its rights. The group `devplugd:ROLE` has them too, for a node that
 * authenticates with a client certificate.
 */
export function roleManifests(role: string, namespace: string, { cluster, local, within }: Rights): object[] {
  const name = `devplugd-${role}`;
  const subjects: RbacV1Subject[] = [
    { kind: "ServiceAccount", name, namespace },
    { kind: "Group", name: `devplugd:${role}`, apiGroup: "rbac.authorization.k8s.io" },
  ];
  const grant = (kind: string, metadata: Ref, rules: readonly Rule[]): [Wire<V1Role>, Wire<V1RoleBinding>] => [
    { apiVersion, kind, metadata, rules },
    {
      apiVersion,
      kind: `${kind}Binding`,
      metadata,
      roleRef: { apiGroup: "rbac.authorization.k8s.io", kind, name: metadata.name },
      subjects,
    },
  ];
  return [
    { apiVersion: "v1", kind: "ServiceAccount", metadata: { name, namespace } } satisfies V1ServiceAccount,
    ...grant("ClusterRole", { name }, cluster),
    ...(local ? grant("Role", { name, namespace }, local) : []),
    ...(within?.namespaces.flatMap((other) =>
      grant("Role", { name: `${name}-${within.purpose}`, namespace: other }, within.rules),
    ) ?? []),
  ];
}
