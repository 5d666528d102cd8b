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
{{ include "hawser.rights" (dict "root" . "account" "operator" "namespace" .Release.Namespace) }}
rules:
  # With the admission plugin OwnerReferencesPermissionEnforcement, setting an owner needs the right to delete.
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: ['']
    resources: [configmaps]
    verbs: [list, watch, create]
  - apiGroups: ['']
    resources: [pods]
    verbs: [list, watch]
  {{ include "hawser.leaseRule" . }}
