{{- if eq (.Values.distribution | default "") "gke" }}
# GKE admits a pod of these classes only to a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
{{ include "hawser.metadata" (dict "root" . "name" "hawser-critical-pods" "namespace" .Release.Namespace) }}
spec:
  hard: { pods: 1G }
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical] }
{{- end }}
