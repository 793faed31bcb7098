apiVersion: v1
kind: ConfigMap
metadata: { name: devplugd, namespace: {{ .Release.Namespace | quote }} }
data:
  config.yaml: |
    {{- include "devplugd.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: devplugd, namespace: {{ .Release.Namespace | quote }} }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: devplugd }
  updateStrategy:
    rollingUpdate: { maxUnavailable: {{ .Values.maxUnavailable }} }
  template:
    metadata:
      labels: { app.kubernetes.io/name: devplugd }
      {{- if eq .Values.mode "host" }}
      # A new config replaces the pod, which hands it to the running service. An agent in a pod follows its ConfigMap.
      annotations: { devplugd.io/config: {{ include "devplugd.config" . | sha256sum | quote }} }
      {{- end }}
    spec:
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      # Lets the pod start before the CNI plugin is ready.
      hostNetwork: true
      {{- include (ternary "devplugd.hostPod" "devplugd.agentPod" (eq .Values.mode "host")) . | nindent 6 }}
