{{- with .Values.settings }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: hawser-operator
  namespace: {{ $.Release.Namespace }}
data:
  {{- range $key, $value := . }}
  {{ $key | quote }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hawser-operator
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: { app.kubernetes.io/name: hawser, app.kubernetes.io/component: operator }
  template:
    metadata:
      labels: { app.kubernetes.io/name: hawser, app.kubernetes.io/component: operator }
    spec:
      serviceAccountName: hawser-operator
      enableServiceLinks: false
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.operator.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
      containers:
        - name: hawser
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [operator, --probe-port=9808]
          env:
            - { name: HAWSER_IMAGE, value: {{ quote .Values.image }} }
            - { name: HAWSER_IMAGE_PULL_POLICY, value: {{ .Values.imagePullPolicy }} }
            - { name: HAWSER_IMAGE_PULL_SECRETS, value: {{ toJson .Values.imagePullSecrets | quote }} }
            - { name: HAWSER_WORK_NAMESPACE, value: {{ .Release.Namespace }}-work }
          startupProbe: { httpGet: { path: /livez, port: 9808 }, periodSeconds: 1, failureThreshold: 120 }
          livenessProbe: { httpGet: { path: /livez, port: 9808 }, timeoutSeconds: 10, failureThreshold: 6 }
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
