# Prometheus rules for Hawser. docs/monitoring.md says how to load them.
groups:
  - name: hawser
    rules:
      - alert: HawserDown
        expr: up == 0 and on (job, instance) last_over_time(hawser_store_up[1h]) >= 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Hawser on {{ $labels.instance }} does not answer.
          description: Mounted volumes go on working, but nothing can be mounted or unmounted there. Read its log.
      - alert: HawserStoreUnreachable
        expr: hawser_store_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Hawser on {{ $labels.instance }} cannot reach its store.
          description: It mounts nothing until it can. Check the API server or etcd, and run `hawser doctor` there.
      - alert: HawserStateUnwritable
        expr: hawser_state_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Hawser on {{ $labels.instance }} cannot write its state file.
          description: It mounts nothing until it can. Free space on the disk of its data folder, or repair that disk.
      - alert: HawserTaskFailing
        expr: max_over_time(hawser_failing_tasks[1m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A background task of Hawser on {{ $labels.instance }} keeps failing.
          description: '`hawser doctor` there names the task and the cause.'
      - alert: HawserVolumeAbnormal
        expr: hawser_volume_abnormal == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Volume {{ $labels.volume }} cannot be written on {{ $labels.instance }}.
          description: '`hawser volume show` gives the reason and the pods. If it does not recover, restart those pods.'
      - alert: HawserOperationStuck
        expr: hawser_oldest_operation_age_seconds > 600
        labels: { severity: warning }
        annotations:
          summary: An operation on {{ $labels.instance }} has run for {{ $value | humanizeDuration }}.
          description: '`hawser doctor` names it and its step. The copy of a large volume may rightly take this long.'
      - alert: HawserOperationsFailing
        # Refusals, such as that of a second writer, are Hawser doing its job.
        expr: >-
          sum without (outcome) (rate(hawser_operations_total{outcome=~"Internal|Timeout|Unavailable|PermissionDenied"}[10m]))
          / sum without (outcome) (rate(hawser_operations_total[10m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value | humanizePercentage }} of {{ $labels.operation }} operations fail on {{ $labels.instance }}.'
          description: Its log has the reason for each.
      - alert: HawserFenceFailed
        expr: increase(hawser_fences_total{outcome="failed"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A {{ $labels.backend }} volume could not be taken from its holder.
          description: Its pod cannot start elsewhere. `hawser doctor` gives the reason.
      - alert: HawserControllersNotApart
        expr: max by (backend) (hawser_controller_nodes) < 2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.backend }} back end has ready controllers on fewer than two nodes.
          description: >-
            If the one that has them is lost, failover waits for a new controller. The condition FailoverReady in
            `kubectl describe storagebackend {{ $labels.backend }}` gives the cause.
      - alert: HawserHoldStuckRevoking
        expr: max by (backend) (hawser_holds{state="revoking"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A fence of a {{ $labels.backend }} volume has not finished.
          description: Nobody can use the volume meanwhile. `hawser doctor` names it.
      - alert: HawserNodeStillFenced
        expr: max by (backend) (hawser_holds{state="fenced"}) > 0
        for: 1d
        labels: { severity: info }
        annotations:
          summary: A node has been fenced off a {{ $labels.backend }} volume for a day.
          description: The fence is lifted once that node has detached the volume, or has rebooted.
      - alert: HawserPoolUnhealthy
        expr: min by (backend, pool, storage_node) (hawser_pool_healthy) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Pool {{ $labels.pool }} {{ $labels.storage_node }} is degraded or has failed.
          description: '`hawser doctor` gives the reason.'
      - alert: HawserPoolFillingUp
        expr: min by (backend, pool, storage_node) (hawser_pool_free_bytes / hawser_pool_size_bytes) < 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.pool }} {{ $labels.storage_node }} has {{ $value | humanizePercentage }} free.
          description: Writes to thin volumes fail when it is full. Add space, or delete volumes and snapshots.
      - alert: HawserSpaceNotFreed
        expr: max by (backend, pool, storage_node) (hawser_pool_freeing_volumes) > 0
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.pool }} {{ $labels.storage_node }} has been freeing space for six hours.
          description: '`hawser doctor` says how much is left. If that does not fall, read the log of Hawser.'
