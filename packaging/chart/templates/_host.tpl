{{/* The pod of mode: host. One container installs the service, and the other removes it when the release has gone. */}}
{{- define "devplugd.hostPod" -}}
hostPID: true
automountServiceAccountToken: false
terminationGracePeriodSeconds: 40
initContainers:
  - {{- include "devplugd.hostContainer" (list . "install") | nindent 4 }}
containers:
  - {{- include "devplugd.hostContainer" (list . "attend") | nindent 4 }}
    {{- include "devplugd.ports" . | nindent 4 }}
volumes:
  - { name: config, configMap: { name: devplugd } }
{{- end }}

{{- define "devplugd.hostContainer" -}}
{{- $root := first . -}}
name: {{ last . }}
{{ include "devplugd.image" $root }}
args: [host-service, {{ last . }}]
env:
  - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
  - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
  - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
  - { name: CONFIG_MAP, value: devplugd }
  {{- with $root.Values.extraEnv }}{{ toYaml . | nindent 2 }}{{ end }}
resources: {{ toJson $root.Values.resources }}
securityContext: { privileged: true, runAsUser: 0 }
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - { name: config, mountPath: /etc/devplugd, readOnly: true }
{{- end }}

{{/* The pod shares its node's network, so the PodMonitor finds the agent here in both modes. */}}
{{- define "devplugd.ports" -}}
{{- if .Values.monitoring.podMonitor -}}
ports: [{ name: metrics, containerPort: {{ .Values.monitoring.port }} }]
{{- end -}}
{{- end }}
