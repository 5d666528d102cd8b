{{/* A role for one of the three service accounts, and its binding. Without a namespace, it spans the cluster. */}}
{{- define "hawser.rights" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
{{- $metadata := include "hawser.metadata" (dict "root" .root "name" (print "hawser-" .account) "namespace" .namespace "keep" .keep) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: hawser-{{ .account }} }
subjects:
  - { kind: ServiceAccount, name: hawser-{{ .account }}, namespace: {{ quote .root.Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
{{- end }}

{{- define "hawser.account" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "hawser.metadata" (dict "root" .root "name" (print "hawser-" .account) "namespace" .root.Release.Namespace) }}
{{- end }}

{{- define "hawser.storeRule" -}}
- apiGroups: [hawser.dev]
    resources: [volumeholds, storagenodes, nodetasks]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [hawser.dev]
    resources: [volumelabelsets]
    verbs: [get, list, create, update, delete]
{{- end }}

{{- define "hawser.leaseRule" -}}
- apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
{{- end }}
