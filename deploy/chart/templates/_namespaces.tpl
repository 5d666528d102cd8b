{{/* Says "true" unless somebody else made the namespace `name`, in which case Helm would refuse to take it over. */}}
{{- define "hawser.ownsNamespace" -}}
{{- $present := lookup "v1" "Namespace" "" .name }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $present }}
{{- if or (not $present) (eq $release .root.Release.Name) }}true{{ end }}
{{- end }}

{{/* A namespace that admits pods up to the Pod Security `level`. Helm keeps it, since deleting it deletes all that is in it. */}}
{{- define "hawser.namespace" -}}
{{- if include "hawser.ownsNamespace" . -}}
apiVersion: v1
kind: Namespace
{{ include "hawser.metadata" (dict "root" .root "name" .name "labels" (dict "pod-security.kubernetes.io/enforce" .level) "keep" true) }}
{{- end }}
{{- end }}
