{{- if (.Values.podMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "hawser.metadata" (dict "root" . "name" "hawser" "namespace" .Release.Namespace "labels" .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: hawser }
    matchExpressions:
      - { key: app.kubernetes.io/component, operator: In, values: [controller, node] }
  podMetricsEndpoints:
    - port: metrics
      {{- with .Values.podMonitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
{{- end }}

{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "hawser.metadata" (dict "root" . "name" "hawser" "namespace" .Release.Namespace "labels" .Values.prometheusRule.labels) }}
spec:
  {{- /* A chart reads no file outside its folder, so `npm run manifest` copies this one from deploy/monitoring. */}}
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
