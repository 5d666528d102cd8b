{{- range .Values.extraObjects }}
---
{{ merge (deepCopy .) (dict "metadata" (dict "labels" ($.Values.commonLabels | default dict))) | toJson }}
{{- end }}
