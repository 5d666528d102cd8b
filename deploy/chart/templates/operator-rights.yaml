{{ include "hawser.account" (dict "root" . "account" "operator") }}
{{ include "hawser.rights" (dict "root" . "account" "operator") }}
rules:
  - apiGroups: [hawser.dev]
    resources: [storagebackends]
    verbs: [list, watch, patch]
  - apiGroups: [hawser.dev]
    resources: [storagepools]
    verbs: [list, watch]
  - apiGroups: [hawser.dev]
    resources: [storagebackends/status, storagepools/status]
    verbs: [patch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: ['']
    resources: [persistentvolumes]
    verbs: [list]
  # A cluster with one node gets one controller.
  - apiGroups: ['']
    resources: [nodes]
    verbs: [list, watch]
{{ include "hawser.rights" (dict "root" . "account" "operator" "namespace" .Release.Namespace) }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: ['']
    resources: [configmaps]
    verbs: [list, watch, create]
  - apiGroups: ['']
    resources: [serviceaccounts]
    verbs: [list, watch]
  # A pod that is older than its service account is replaced.
  - apiGroups: ['']
    resources: [pods]
    verbs: [list, watch, delete]
  # Only an Event says why a pod's volume cannot be mounted.
  - apiGroups: ['']
    resources: [events]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, patch, delete]
  {{ include "hawser.leaseRule" . }}
