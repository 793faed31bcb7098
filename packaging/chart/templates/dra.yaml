{{- if .Values.dra.enabled }}
{{- $names := .Values.dra.resources }}
{{- range (include "devplugd.config" . | fromJson).resources }}
{{- if eq (get . "api") "dra" }}{{ $names = append $names .name }}{{ end }}
{{- end }}
{{- range uniq $names }}
{{- $driver := splitList "/" . | reverse | join "." }}
{{- if not (regexMatch "^[a-z0-9][-a-z0-9.]{0,62}$" $driver) }}
{{- fail (printf "%s is no DNS name of at most 63 characters, so its DeviceClass has to come from: devplugd manifests dra --resource %s" $driver .) }}
{{- end }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: { name: {{ $driver | quote }} }
spec:
  selectors: [{ cel: { expression: 'device.driver == "{{ $driver }}"' } }]
{{- end }}
{{- if not (include "devplugd.actsAsKubelet" .) }}
---
{{ include "devplugd.manifests" (list . "files/dra.yaml") }}
---
{{ include "devplugd.binding" (list . "devplugd-dra") }}
{{- end }}
{{- end }}
