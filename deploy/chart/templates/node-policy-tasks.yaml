{{- if include "hawser.restrictsNodes" . }}
{{ include "hawser.nodePolicy" (dict "root" . "name" "tasks" "resources" "nodetasks") }}
    - { name: was, expression: 'variables.creates ? variables.new.spec : variables.old.spec' }
    - { name: is, expression: 'variables.deletes ? variables.old.spec : variables.new.spec' }
    - { name: kind, expression: "variables.was.?kind.orValue('')" }
    - { name: tags, expression: "variables.labels.filter(label, label.startsWith('tag.hawser.dev/'))" }
    - name: isResult
      expression: >-
        request.operation == 'UPDATE' && variables.was.node == variables.node &&
        variables.was.state == 'pending' && variables.is.state in ['done', 'failed'] &&
        ['version', 'service', 'node', 'asker', 'work'].all(field, variables.is[field] == variables.was[field]) &&
        'tag.hawser.dev/work' in variables.labels && variables.tags.all(tag, !tag.startsWith('tag.hawser.dev/agent-'))
    # The controller takes the asking node from this JSON text. The pattern leaves no room for a second "node", which would win.
    - name: isRequest
      expression: >-
        request.operation != 'UPDATE' && variables.is.node == '(controller)' && variables.is.service == 'node-requests' &&
        variables.is.work.matches(
          r'^\{"method":"[a-zA-Z]+","node":"[^"\\]+"(,"(name|[a-mo-z][a-zA-Z]*)":(TEXT|\{(TEXT:TEXT,?)*\}))*\}$'
            .replace('TEXT', r'"([^"\\]|\\.)*"')) &&
        variables.is.work.split('"', 9)[7] == variables.node &&
        (variables.deletes || variables.is.state == 'pending' && variables.tags.all(tag,
          tag in ['tag.hawser.dev/work', 'tag.hawser.dev/agent-{{ sha256sum "(controller)" | trunc 24 }}']))
    - name: isOwnJob
      expression: >-
        variables.was.node == variables.node && variables.is.node == variables.node &&
        (variables.deletes || variables.tags == ['tag.hawser.dev/job'])
    # What a node notes while it snapshots, copies or deletes a volume of its own. The volume may move before the retry
    # that needs the note, so a note belongs to no one node.
    - name: isNote
      expression: >-
        (variables.kind in ['key-draft', 'key-removal'] ||
          variables.kind == 'snapshot-attempts' && variables.name.startsWith(variables.prefix + '.snapshot-attempts-snap-')) &&
        (variables.deletes || size(variables.tags) == 0)
  validations:
    {{ include "hawser.nodeValidations" dict }}
    - expression: >-
        variables.kind == 'work' ? variables.isResult || variables.isRequest :
        variables.kind == 'job' ? variables.isOwnJob : variables.isNote
      reason: Forbidden
      message: >-
        A node may only answer its own tasks, ask the controller in its own name, and record its own jobs. For anything
        else, run the command in a controller's pod
    - expression: >-
        variables.deletes || variables.is.?kind.orValue('') == variables.kind && variables.keepsKey &&
        variables.key.startsWith(variables.kind + '/') &&
        variables.name.startsWith(variables.prefix + '.' + variables.kind + '-') &&
        variables.labels[?'hawser.dev/backend'].orValue('') == variables.prefix
      reason: Forbidden
      message: A task must keep its kind, its key and its back end
{{- end }}
