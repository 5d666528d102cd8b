{{ include "hawser.account" (dict "root" . "account" "node") }}
{{ include "hawser.rights" (dict "root" . "account" "node") }}
rules:
  {{ include "hawser.storeRule" . }}
  # A node's records are owned by its Node, and the Flex driver reads a pod to tell an inline volume from a PV.
  - apiGroups: ['']
    resources: [nodes, pods]
    verbs: [get]
{{ include "hawser.rights" (dict "root" . "account" "node" "namespace" .Release.Namespace) }}
rules:
  {{ include "hawser.leaseRule" . }}
