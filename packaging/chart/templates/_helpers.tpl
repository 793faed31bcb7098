{{- define "devplugd.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Not empty if the agents act as their kubelets. */}}
{{- define "devplugd.actsAsKubelet" -}}
{{- if or (eq .Values.mode "host") (eq .Values.pod.credentials "kubelet") }}yes{{ end -}}
{{- end }}

{{/* The value config, with what the other values switch on. */}}
{{- define "devplugd.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $resources := get $config "resources" | default list -}}
{{- if kindIs "map" $resources }}{{ $resources = list $resources }}{{ end -}}
{{- if .Values.nvidia.enabled -}}
{{- $gpu := mergeOverwrite (dict "name" "nvidia.com/gpu" "optional" true "nvidia" dict) .Values.nvidia.resource -}}
{{- $resources = append $resources $gpu -}}
{{- end -}}
{{- $_ := set $config "resources" $resources -}}
{{- if and .Values.akri.enabled (not (hasKey $config "akri")) }}{{ $_ = set $config "akri" dict }}{{ end -}}
{{- if .Values.monitoring.podMonitor }}{{ $_ = set $config "listen" (printf ":%v" .Values.monitoring.port) }}{{ end -}}
{{- if not (include "devplugd.actsAsKubelet" .) }}{{ $_ = unset $config "kubeconfig" }}{{ end -}}
{{- toPrettyJson $config -}}
{{- end }}

{{/* Takes the root and a file of objects that `devplugd manifests` prints. */}}
{{- define "devplugd.manifests" -}}
{{- $root := first . -}}
{{- $root.Files.Get (last .) | replace "RELEASE_NAMESPACE" ($root.Release.Namespace | quote) -}}
{{- end }}

{{/* Takes the root. Whom the agents' roles are bound to. */}}
{{- define "devplugd.subjects" -}}
subjects:
{{- if include "devplugd.actsAsKubelet" . }}
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes" }
{{- else }}
  - { kind: ServiceAccount, name: devplugd, namespace: {{ .Release.Namespace | quote }} }
{{- end }}
{{- end }}

{{/* Takes the root and the name of a ClusterRole, and gives that to the agents. */}}
{{- define "devplugd.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: {{ last . }}-chart }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ last . }} }
{{ include "devplugd.subjects" (first .) }}
{{- end }}
