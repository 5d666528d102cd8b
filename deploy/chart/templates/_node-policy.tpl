{{/* Says "true" if nodes are restricted. Kubernetes 1.30 brought both the policies and the node's name in a pod's token. */}}
{{- define "hawser.restrictsNodes" -}}
{{- if and (ne (toString .Values.restrictNodes) "false") (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}

{{/*
The binding of a policy for the nodes' account, and the start of that policy, whose variables go on after it. Takes
`root`, `name`, `resources`, and `leases` to cover those too.

The policies mirror the records of packages/sdk and the names of packages/kube. test/lab/node-rights.ts tries them.
*/}}
{{- define "hawser.nodePolicy" -}}
{{- $name := print "hawser-node-" .name }}
{{- $metadata := include "hawser.metadata" (dict "root" .root "name" $name) -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: {{ quote .root.Release.Namespace }} }
    resourceRules:
      - apiGroups: [hawser.dev]
        apiVersions: ['*']
        resources: [{{ .resources }}]
        operations: [CREATE, UPDATE, DELETE]
      {{- if .leases }}
      - apiGroups: [coordination.k8s.io]
        apiVersions: ['*']
        resources: [leases]
        operations: [CREATE, UPDATE, DELETE]
      {{- end }}
  matchConditions:
    - name: by-a-node
      expression: request.userInfo.username == 'system:serviceaccount:{{ .root.Release.Namespace }}:hawser-node'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - { name: creates, expression: request.operation == 'CREATE' }
    - { name: deletes, expression: request.operation == 'DELETE' }
    - { name: old, expression: dyn(oldObject) }
    - { name: new, expression: dyn(object) }
    - { name: name, expression: '(variables.deletes ? variables.old : variables.new).metadata.name' }
    - { name: prefix, expression: "variables.name.split('.')[0]" }
    - { name: labels, expression: 'variables.new.metadata.?labels.orValue({})' }
    - { name: key, expression: "variables.new.metadata.?annotations[?'hawser.dev/key'].orValue('')" }
    # Whether the record keeps its key, or gets one back that somebody has removed.
    - name: keepsKey
      expression: >-
        variables.creates ||
        variables.old.metadata.?annotations[?'hawser.dev/key'].orValue(variables.key) == variables.key
{{- end }}

{{/* The first validations of each policy. With `isOwned`, the node's Node may own the record. */}}
{{- define "hawser.nodeValidations" -}}
- expression: variables.node != ''
      reason: Forbidden
      message: >-
        This token of the account hawser-node names no node. Use the token of a node pod, or set the chart's value
        restrictNodes to false
    # An owner that is gone would have the record collected, and a finalizer would keep a deleted one.
    - expression: >-
        variables.deletes || size(variables.new.metadata.?finalizers.orValue([])) == 0 &&
        variables.new.metadata.?ownerReferences.orValue([]).all(owner,
          {{ if .isOwned }}owner.kind == 'Node' && owner.name == variables.node{{ else }}false{{ end }})
      reason: Forbidden
      message: A node may not give a record a finalizer or another owner
{{- end }}
