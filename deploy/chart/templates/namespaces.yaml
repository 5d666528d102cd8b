{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
{{- end }}
# Controllers may create pods and ConfigMaps only here, where no pod can be privileged or use a node's service account.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}-work
  labels:
    pod-security.kubernetes.io/enforce: baseline
