{{- $metadata := include "hawser.metadata" (dict "root" . "name" "hawser-operator" "namespace" .Release.Namespace) }}
{{- $selector := dict "app.kubernetes.io/name" "hawser" "app.kubernetes.io/component" "operator" }}
{{- $distribution := .Values.distribution | default "" }}
{{- $controllerPriority := include "hawser.setting" (dict "root" . "name" "controllerPriorityClass") }}
{{- with .Values.settings }}
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
data:
  {{- range $key, $value := . }}
  {{ $key | quote }}: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
  {{- end }}
---
{{- end }}
{{- if .Values.operator.podDisruptionBudget }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ $metadata }}
spec:
  # Not minAvailable, which would let a single replica block every drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ include "hawser.labels" (dict "root" . "labels" $selector) }}
    spec:
      serviceAccountName: hawser-operator
      enableServiceLinks: false
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.operator.nodeSelector | toJson }}
      priorityClassName: {{ coalesce .Values.operator.priorityClassName $controllerPriority "system-cluster-critical" | quote }}
      tolerations:
        {{- range .Values.operator.tolerations }}
        - {{ toJson . }}
        {{- end }}
        # By default, a pod stays on a lost node for five minutes.
        - { key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 15 }
        - { key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 15 }
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{ toJson $selector }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- /* OpenShift gives each namespace its own range of ids, and refuses any other. */}}
        {{- if ne $distribution "openshift" }}
        runAsUser: 65534
        runAsGroup: 65534
        {{- end }}
      containers:
        - name: hawser
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [operator, --probe-port=9808]
          env:
            - { name: NODE_OPTIONS, value: --max-semi-space-size=4 }
            - { name: HAWSER_IMAGE, value: {{ quote .Values.image }} }
            - { name: HAWSER_IMAGE_PULL_POLICY, value: {{ .Values.imagePullPolicy }} }
            - { name: HAWSER_IMAGE_PULL_SECRETS, value: {{ toJson .Values.imagePullSecrets | quote }} }
            - { name: HAWSER_WORK_NAMESPACE, value: {{ include "hawser.workNamespace" . | quote }} }
            {{- range $name, $value := get (.Files.Get "distributions.yaml" | fromYaml) $distribution | default dict }}
            - { name: {{ $name }}, value: {{ quote $value }} }
            {{- end }}
          startupProbe: { httpGet: { path: /livez, port: 9808 }, periodSeconds: 1, failureThreshold: 120 }
          livenessProbe: { httpGet: { path: /livez, port: 9808 }, timeoutSeconds: 10, failureThreshold: 6 }
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
