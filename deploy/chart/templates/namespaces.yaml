{{- if .Values.createNamespace }}
{{ include "hawser.namespace" (dict "root" . "name" .Release.Namespace "level" "privileged") }}
---
{{- end }}
{{- /* Controllers may create pods and ConfigMaps only here, where no pod can be privileged or use a node's service account. */}}
{{ include "hawser.namespace" (dict "root" . "name" (include "hawser.workNamespace" .) "level" "baseline") }}
