{{/* The entry `name` of `settings`. The operator takes a name in any letter case. */}}
{{- define "hawser.setting" -}}
{{- range $key, $value := .root.Values.settings }}
{{- if eq (lower $key) (lower $.name) }}{{ $value }}{{ end }}
{{- end }}
{{- end }}

{{/* Never Hawser's own or kube-system, where a controller with these rights could start privileged pods. */}}
{{- define "hawser.workNamespace" -}}
{{- $name := include "hawser.setting" (dict "root" . "name" "workNamespace") }}
{{- if has $name (list "" .Release.Namespace "kube-system") }}{{ $name = printf "%s-work" .Release.Namespace }}{{ end }}
{{- $name }}
{{- end }}
