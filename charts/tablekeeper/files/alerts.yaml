# Each alert has an entry under its name in docs/runbook.md.
groups:
  - name: tablekeeper
    rules:
      - alert: TablekeeperDown
        expr: absent(tablekeeper_active == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Tablekeeper replica is working.
      - alert: TablekeeperReconcilesFailing
        expr: sum by (kind) (rate(tablekeeper_reconciles_total{outcome="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tablekeeper cannot write to some {{ $labels.kind }} resources.
      - alert: TablekeeperEngineNotReady
        expr: max by (engine) (tablekeeper_engines{condition="Ready"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Engine {{ $labels.engine }} cannot be used.
      - alert: TablekeeperLeaderPending
        expr: max by (engine) (tablekeeper_pending_leader_age_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: A table on {{ $labels.engine }} has had a bucket without a leader for five minutes.
      - alert: TablekeeperDeletionStuck
        expr: max by (engine) (tablekeeper_deletion_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A drop on {{ $labels.engine }} has not been proven for an hour.
      - alert: TablekeeperTableStalled
        expr: max by (engine) (tablekeeper_tables{condition="Stalled"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A Table on {{ $labels.engine }} needs a person.
      - alert: TablekeeperFaultUnmended
        expr: max by (engine) (tablekeeper_findings) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Engine {{ $labels.engine }} has a fault that is not being repaired.
      - alert: TablekeeperJobWaiting
        expr: max by (engine, phase) (tablekeeper_jobs{phase=~"WaitingStable|Cancelling"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: An AlterJob on {{ $labels.engine }} has been {{ $labels.phase }} for an hour.
      - alert: TablekeeperLeftovers
        expr: sum by (kind) (increase(tablekeeper_leftovers_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A deletion may have left something behind ({{ $labels.kind }}).
