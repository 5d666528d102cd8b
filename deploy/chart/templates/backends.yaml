{{- /*
Helm keeps all of these. Drivers outlive the release and mount the ConfigMaps and Secrets, and a StorageBackend that is
deleted with the operator would wait on its finalizer, and could not be brought back.
*/}}
{{- range $name, $spec := .Values.backends }}
---
apiVersion: hawser.dev/v1alpha1
kind: StorageBackend
{{ include "hawser.metadata" (dict "root" $ "name" $name "keep" true) }}
spec: {{ toJson $spec }}
{{- end }}

{{- range $name, $texts := .Values.secrets }}
---
apiVersion: v1
kind: Secret
{{ include "hawser.metadata" (dict "root" $ "name" $name "namespace" $.Release.Namespace "keep" true) }}
data:
  {{- range $key, $text := $texts }}
  {{ quote $key }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}

{{- with .Values.keyProviders }}
---
apiVersion: v1
kind: ConfigMap
{{ include "hawser.metadata" (dict "root" $ "name" "hawser-key-providers" "namespace" $.Release.Namespace "keep" true) }}
data:
  config.json: {{ toPrettyJson . | quote }}
{{- end }}

{{- with .Values.cephClusters }}
---
apiVersion: v1
kind: ConfigMap
{{ include "hawser.metadata" (dict "root" $ "name" "hawser-ceph-clusters" "namespace" $.Release.Namespace "keep" true) }}
data:
  config.json: {{ toJson . | quote }}
{{- end }}

{{- with .Values.cephClusterMapping }}
---
apiVersion: v1
kind: ConfigMap
{{ include "hawser.metadata" (dict "root" $ "name" "hawser-ceph-cluster-mapping" "namespace" $.Release.Namespace "keep" true) }}
data:
  cluster-mapping.json: {{ toJson . | quote }}
{{- end }}
