{{- if include "hawser.restrictsNodes" . }}
{{ include "hawser.nodePolicy" (dict "root" . "name" "presence" "resources" "storagenodes" "leases" true) }}
    - { name: isLease, expression: request.resource.resource == 'leases' }
    - { name: start, expression: "variables.prefix + (variables.isLease ? '.node.' : '.')" }
    # Such a node's records are named by a hint and a hash, which cannot be worked out here. Their key tells whose they are.
    - { name: isHashed, expression: "size(variables.node) > 200 || variables.node.matches('(^|[.])h[0-9a-f]{32}$')" }
    - name: hint
      expression: >-
        (size(variables.node) > 60 ? variables.node.substring(0, 60) : variables.node).findAll('[a-z0-9]+').join('-')
  validations:
    {{ include "hawser.nodeValidations" (dict "isOwned" true) }}
    - expression: >-
        (!variables.isLease || variables.prefix.startsWith('hawser-')) &&
        (variables.isHashed ?
          variables.name.startsWith(variables.start + variables.hint + '.h') &&
          size(variables.name) == size(variables.start + variables.hint) + 34 && variables.name.matches('[0-9a-f]{32}$') &&
          (variables.creates ||
            variables.old.metadata.?annotations[?'hawser.dev/key'].orValue(variables.node) == variables.node) :
          variables.name == variables.start + variables.node) &&
        (variables.deletes || variables.key == variables.node &&
          variables.new.spec[?(variables.isLease ? 'holderIdentity' : 'name')].orValue('') == variables.node &&
          (variables.isLease ? 'hawser-' : '') + variables.labels[?'hawser.dev/backend'].orValue('') == variables.prefix)
      reason: Forbidden
      message: A node may write only its own StorageNode and heartbeat. Its --node-id must be the name of its Node
{{- end }}
