{{/* The driver of a class: that of its `backend`, or else the one that it names in `field`. */}}
{{- define "hawser.driverOf" -}}
{{- if not .class.backend }}
{{- get .class .field | required (printf "%s needs a backend, or a %s." .path .field) | toJson }}
{{- else if hasKey .class .field }}
{{- fail (printf "%s has both a backend and a %s. Remove one." .path .field) }}
{{- else if not (hasKey (.root.Values.backends | default dict) .class.backend) }}
{{- fail (printf "%s names the backend %q, which is not in backends. Add it there, or give the class a %s instead." .path .class.backend .field) }}
{{- else }}
{{- (get .root.Values.backends .class.backend).driverName | default (printf "%s.hawser.dev" .class.backend) | quote }}
{{- end }}
{{- end }}

{{/* `defaultMark` is the annotation that makes a class the default one. */}}
{{- define "hawser.classMetadata" -}}
{{- $marked := .class.default | default false | ternary (dict .defaultMark "true") dict }}
{{- $annotations := merge $marked (.class.annotations | default dict) }}
{{- include "hawser.metadata" (dict "root" .root "name" .name "labels" .class.labels "annotations" $annotations) }}
{{- end }}

{{/* The first of `versions` in which the cluster serves `kind`. With none, as under `helm template`, the first of all. */}}
{{- define "hawser.apiVersionOf" -}}
{{- $served := list }}
{{- range .versions }}
{{- if $.root.Capabilities.APIVersions.Has (printf "%s/%s/%s" $.group . $.kind) }}{{ $served = append $served . }}{{ end }}
{{- end }}
{{- printf "%s/%s" .group (first ($served | default .versions)) }}
{{- end }}
