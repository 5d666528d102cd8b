{{/*
Two rules hold for all templates. `helm upgrade --reuse-values` gives a new value no default, so each may be missing.
And a user's text never goes through `tpl`. Names go through `quote`, and free text through `toJson`, which also
escapes "<no value>": Helm deletes that from what it renders.
*/}}

{{/* The chart's own labels, then `labels`, then the common ones. The first to name a label wins. */}}
{{- define "hawser.labels" -}}
{{- $own := dict "app.kubernetes.io/name" "hawser" -}}
{{- merge $own (.labels | default dict) (.root.Values.commonLabels | default dict) | toJson -}}
{{- end }}

{{/*
Takes `root` and `name`, and optionally `namespace`, `labels` and `annotations`. With `keep`, neither Helm nor Argo CD
ever deletes the object. Argo CD heeds Helm's annotation when an application is deleted, but not when it prunes.
*/}}
{{- define "hawser.metadata" -}}
metadata:
  name: {{ quote .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{ include "hawser.labels" . }}
  {{- $kept := .keep | default false | ternary (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false") dict }}
  {{- with merge $kept (.annotations | default dict) }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
