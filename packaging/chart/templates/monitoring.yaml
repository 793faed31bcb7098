{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: { name: devplugd, namespace: {{ .Release.Namespace | quote }}, labels: {{ toJson $monitoring.labels }} }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: devplugd }
  podMetricsEndpoints:
    - port: metrics
      # The labels namespace and pod name the holder of a device, not the agent.
      honorLabels: true
      relabelings:
        - { targetLabel: job, replacement: devplugd }
        - { targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name] }
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: { name: devplugd, namespace: {{ .Release.Namespace | quote }}, labels: {{ toJson $monitoring.labels }} }
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: { name: devplugd-dashboard, namespace: {{ .Release.Namespace | quote }}, labels: { grafana_dashboard: "1" } }
data:
  devplugd.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
