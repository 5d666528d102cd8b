{{- if include "hawser.restrictsNodes" . }}
{{ include "hawser.nodePolicy" (dict "root" . "name" "holds" "resources" "volumeholds") }}
    - { name: before, expression: 'variables.creates ? [] : variables.old.spec.holders' }
    - { name: after, expression: 'variables.deletes ? [] : variables.new.spec.holders' }
    - { name: ownBefore, expression: 'variables.before.filter(h, h.node == variables.node)' }
    - { name: ownAfter, expression: 'variables.after.filter(h, h.node == variables.node)' }
    - { name: othersBefore, expression: 'variables.before.filter(h, h.node != variables.node)' }
    - { name: othersAfter, expression: 'variables.after.filter(h, h.node != variables.node)' }
    - { name: added, expression: 'variables.ownAfter.filter(h, !variables.ownBefore.exists(o, o.token == h.token))' }
    - { name: history, expression: 'variables.creates ? [] : variables.old.spec.history' }
  validations:
    {{ include "hawser.nodeValidations" dict }}
    # A node finishes the deletion of a volume that has come to it from another node. A handle with no home is that of
    # a volume which only controllers delete.
    - expression: >-
        variables.othersAfter == variables.othersBefore ?
          size(variables.othersBefore) == 0 || size(variables.ownBefore) + size(variables.ownAfter) > 0 :
          variables.othersAfter == variables.othersBefore.filter(h, h.mode != 'Delete' || h.handle.matches('^hv1:[^:]*::'))
      reason: Forbidden
      message: >-
        A node may change only its own hold on a volume. To fence another node, run `hawser volume fence` in a
        controller's pod
    # As the ledger's admission does.
    - expression: >-
        variables.added.all(h, variables.othersAfter.all(other,
          other.state == 'fenced' || other.?detached.orValue(false) ||
          other.mode == h.mode && h.mode in ['ReadOnlyMany', 'ReadWriteMany', 'ReadManyWriteOnce', 'Delete']))
      reason: Forbidden
      message: A node may not hold a volume beside a holder that excludes it
    - expression: >-
        variables.added.all(h, h.state == 'held') &&
        variables.ownAfter.all(h, h.state != 'held' || !h.?detached.orValue(false)) &&
        variables.ownBefore.all(o,
          variables.ownAfter.exists(h, h.token == o.token) || o.state == 'held' || o.?detached.orValue(false)) &&
        variables.ownBefore.all(o, variables.ownAfter.all(h, h.token != o.token ||
          (h.state == o.state || o.state + ' ' + h.state in ['held revoking', 'revoking fenced']) &&
          (h.?detached.orValue(false) || !o.?detached.orValue(false)) &&
          (has(o.client) ? has(h.client) && h.client == o.client : !has(h.client) || o.state == 'held') &&
          ['bootId', 'handle', 'ref', 'mode', 'failover'].all(field, field in h && h[field] == o[field])))
      reason: Forbidden
      message: >-
        A hold keeps its volume, mode and client, and only moves forwards. A revoked one stays until its node has
        detached the volume
    # Nobody could fence or release a hold that cannot be read, or that changes when another node writes it back.
    - expression: >-
        variables.deletes || variables.new.spec.version == 1 &&
        variables.new.spec.all(field, field in ['version', 'key', 'holders', 'history'] || !variables.creates &&
          field in variables.old.spec && variables.new.spec[field] == variables.old.spec[field]) &&
        variables.ownAfter.all(h,
          ['token', 'bootId', 'handle', 'ref', 'mode', 'failover', 'state', 'pods', 'since'].all(field, field in h) &&
          size(variables.after.filter(other, other.token == h.token)) == 1 &&
          h.mode in ['ReadWriteOnce', 'ReadWriteOncePod', 'ReadOnlyMany', 'ReadWriteMany', 'ReadOnlyOnce',
            'ReadManyWriteOnce', 'Delete'] &&
          h.failover in ['auto', 'manual'] &&
          h.all(field, field in ['pods', 'limits', 'tags'] || field.matches('^[a-zA-Z]+$') &&
            (type(h[field]) == bool || type(h[field]) == string)) &&
          ['granted', 'transfer', 'readLimits', 'dead'].all(field, !(field in h) || type(h[field]) == bool) &&
          (!has(h.condition) || type(h.condition) == string) &&
          (!has(h.tags) || type(h.tags) == list && size(h.tags) <= 2 &&
            h.tags.all(tag, tag.matches('^(node|handle)-[0-9a-f]{24}$'))) &&
          (!has(h.limits) || type(h.limits) == map && h.limits.all(limit,
            limit.matches('^max(Read|Write)(Iops|Bps)$') && h.limits[limit] >= 0 && h.limits[limit] <= 9007199254740991)) &&
          h.pods.all(pod, has(pod.uid) && has(pod.readOnly) &&
            pod.all(field, field in ['uid', 'name', 'namespace', 'readOnly'])))
      reason: Forbidden
      message: A node may not write a hold that Hawser cannot read. If this node is newer than the chart, upgrade the chart
    - expression: >-
        variables.deletes || size(variables.new.spec.history) >= size(variables.history) &&
        size(variables.new.spec.history) <= 20 &&
        size(variables.new.spec.history.filter(line, !(line in variables.history))) <= 1 &&
        variables.new.spec.history.all(line, line in variables.history || size(line) == 2 && has(line.at) && has(line.message))
      reason: Forbidden
      message: A node may only add a line to a hold's history
    # Holds are found by these. A tag is a hash, which cannot be worked out here, so each holder lists its own.
    - expression: >-
        variables.deletes || variables.labels[?'hawser.dev/backend'].orValue('') == variables.prefix &&
        variables.key == variables.new.spec.key && (variables.creates || variables.key == variables.old.spec.key) &&
        variables.after.all(h, h.?tags.orValue([]).all(tag, 'tag.hawser.dev/' + tag in variables.labels) &&
          (!h.?detached.orValue(false) || 'tag.hawser.dev/detached' in variables.labels)) &&
        (size(variables.after) == 0 ||
          ['node-', 'handle-'].all(start, variables.labels.exists(label, label.startsWith('tag.hawser.dev/' + start))))
      reason: Forbidden
      message: A hold must keep its key and its labels
{{- end }}
