{{- if include "hawser.restrictsNodes" . }}
{{ include "hawser.nodePolicy" (dict "root" . "name" "labels" "resources" "volumelabelsets") }}
    - { name: was, expression: 'variables.creates ? variables.new.spec : variables.old.spec' }
    - { name: is, expression: 'variables.deletes ? variables.old.spec : variables.new.spec' }
    # Only the record of a volume that stays on one node has a home in its name.
    - name: isOwn
      expression: >-
        variables.was.?node.orValue('') == variables.node && variables.is.?node.orValue('') == variables.node &&
        variables.name.matches('^[^.]+[.]labels-(volume|snapshot)-[0-9a-f]{8}-')
    # Any node may be the first to mount a volume that all of them reach. `formatting` means nothing once it is used.
    - name: isFirstUse
      expression: >-
        request.operation == 'UPDATE' && variables.was.space == 'volume' &&
        size(variables.is) == size(variables.was) &&
        variables.was.all(field, field == 'labels' || field in variables.is && variables.is[field] == variables.was[field]) &&
        variables.was.labels.all(label, label in variables.is.labels) &&
        variables.is.labels.all(label, type(variables.is.labels[label]) == string && (label == 'formatting' ||
          label == 'contents' && variables.is.labels[label] == 'used' ||
          label in variables.was.labels && variables.is.labels[label] == variables.was.labels[label])) &&
        variables.old.metadata.?labels.orValue({}).all(label, !label.contains('hawser.dev/') || label in variables.labels)
  validations:
    {{ include "hawser.nodeValidations" dict }}
    - expression: (variables.isOwn || variables.isFirstUse) && (variables.deletes || variables.keepsKey)
      reason: Forbidden
      message: A node may label only the volumes that it keeps, and mark a shared one as used
{{- end }}
