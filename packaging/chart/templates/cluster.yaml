{{ include "devplugd.manifests" (list . "files/cluster.yaml") }}
{{- if eq .Values.mode "pod" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: devplugd, namespace: {{ .Release.Namespace | quote }} }
{{- if and (hasKey .Values.config "cluster") (not (include "devplugd.actsAsKubelet" .)) }}
---
# What kubelet's identity may do anyway, but there only on its own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: devplugd-node }
rules:
  - { apiGroups: [devplugd.io], resources: [deviceoffers], verbs: [list, watch] }
  - { apiGroups: [""], resources: [nodes], verbs: [list, watch] }
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  - { apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete] }
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
---
{{ include "devplugd.binding" (list . "devplugd-node") }}
{{- end }}
{{- end }}
