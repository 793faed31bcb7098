{{- if .Values.akri.enabled }}
{{ include "devplugd.manifests" (list . "files/akri.yaml") }}
---
{{ include "devplugd.binding" (list . "devplugd-akri-agent") }}
{{- range uniq .Values.akri.readSecrets }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: devplugd-akri-agent-secrets, namespace: {{ quote . }} }
rules: [{ apiGroups: [""], resources: [secrets, configmaps], verbs: [list, watch] }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: devplugd-akri-agent-secrets, namespace: {{ quote . }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: devplugd-akri-agent-secrets }
{{ include "devplugd.subjects" $ }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: devplugd-akri-controller, namespace: {{ .Release.Namespace | quote }} }
spec:
  replicas: {{ .Values.akri.controller.replicas }}
  selector:
    matchLabels: { app.kubernetes.io/name: devplugd-akri-controller }
  template:
    metadata:
      labels: { app.kubernetes.io/name: devplugd-akri-controller }
    spec:
      serviceAccountName: devplugd-akri-controller
      nodeSelector: {{ toJson .Values.nodeSelector }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      hostNetwork: {{ .Values.akri.controller.hostNetwork }}
      containers:
        - name: controller
          {{- include "devplugd.image" . | nindent 10 }}
          args: [akri-controller, --namespace, {{ .Release.Namespace | quote }}]
          env: {{ toJson .Values.extraEnv }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
{{- end }}
