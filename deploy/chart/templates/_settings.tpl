{{/* The entry `name` of `settings`. The operator takes a name in any letter case. */}}
{{- define "hawser.setting" -}}
{{- range $key, $value := .root.Values.settings }}
{{- if eq (lower $key) (lower $.name) }}{{ $value }}{{ end }}
{{- end }}
{{- end }}

{{- define "hawser.workNamespace" -}}
{{- $name := include "hawser.setting" (dict "root" . "name" "workNamespace") | default (printf "%s-work" .Release.Namespace) }}
{{- if eq $name .Release.Namespace }}
{{- fail "settings.workNamespace cannot be Hawser's own namespace, where a controller could then start privileged pods. Name another, or leave it out." }}
{{- end }}
{{- $name }}
{{- end }}
