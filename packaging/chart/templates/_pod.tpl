{{/* The pod of mode: pod. Host directories keep their paths, since the agent gives kubelet the paths that it sees. */}}
{{- define "devplugd.agentPod" -}}
{{- $asKubelet := include "devplugd.actsAsKubelet" . -}}
{{- $readOnly := concat (list "/dev" "/run/udev") .Values.pod.hostPaths -}}
{{- if and $asKubelet .Values.config.kubeconfig }}{{ $readOnly = append $readOnly .Values.pod.kubeconfigDirectory }}{{ end -}}
{{- if .Values.dra.enabled }}{{ $readOnly = append $readOnly .Values.pod.runtimeDirectory }}{{ end -}}
{{- $writable := list "/var/lib/kubelet" "/var/lib/devplugd" "/run/devplugd" "/var/run/cdi" "/var/lib/akri" -}}
{{- $paths := concat $writable $readOnly | uniq -}}
automountServiceAccountToken: {{ empty $asKubelet }}
serviceAccountName: devplugd
{{- if .Values.nvidia.enabled }}
runtimeClassName: {{ .Values.nvidia.runtimeClassName | quote }}
{{- end }}
terminationGracePeriodSeconds: 5
containers:
  - name: agent
    {{- include "devplugd.image" . | nindent 4 }}
    {{- include "devplugd.ports" . | nindent 4 }}
    env:
      - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
      {{- if .Values.nvidia.enabled }}
      - { name: NVIDIA_VISIBLE_DEVICES, value: all }
      - { name: NVIDIA_DRIVER_CAPABILITIES, value: utility }
      {{- end }}
      {{- with .Values.extraEnv }}{{ toYaml . | nindent 6 }}{{ end }}
    resources: {{ toJson .Values.resources }}
    livenessProbe:
      exec: { command: [/usr/bin/devplugd, status] }
      periodSeconds: 30
      timeoutSeconds: 10
    securityContext:
      runAsUser: 0
      allowPrivilegeEscalation: false
      capabilities: { drop: [ALL] }
      readOnlyRootFilesystem: true
      seccompProfile: { type: RuntimeDefault }
      seLinuxOptions: { type: spc_t }
    # The default path is under /dev, which is the node's here.
    terminationMessagePath: /termination-log
    volumeMounts:
      - { name: config, mountPath: /etc/devplugd, readOnly: true }
      {{- range $index, $path := $paths }}
      - name: host-{{ $index }}
        mountPath: {{ $path | quote }}
        readOnly: {{ not (has $path $writable) }}
        {{- if eq $path "/var/lib/kubelet" }}
        mountPropagation: HostToContainer
        {{- end }}
      {{- end }}
volumes:
  - { name: config, configMap: { name: devplugd } }
  {{- range $index, $path := $paths }}
  - { name: host-{{ $index }}, hostPath: { path: {{ $path | quote }}, type: DirectoryOrCreate } }
  {{- end }}
{{- end }}
