# docs/runbook.md says what to do about each alert.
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
          summary: Engine {{ $labels.engine }} cannot be reached, scanned or repaired.
      - alert: TablekeeperServerDown
        expr: max by (engine) (tablekeeper_findings{kind="ServerDown"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A server of {{ $labels.engine }} has been down for ten minutes.
      - alert: TablekeeperWritesAtRisk
        expr: max by (engine, kind) (tablekeeper_findings{kind=~"PartitionMissing|ElectionsStopped|HalfCreated"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Writes to {{ $labels.engine }} have stopped, or will at the next failure ({{ $labels.kind }}).
      - alert: TablekeeperRowsLost
        expr: max by (engine) (tablekeeper_findings{kind="RowsLost"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Committed rows are gone from a table on {{ $labels.engine }}.
      - alert: TablekeeperTableDrifted
        expr: max by (engine) (tablekeeper_drifted_tables) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A table on {{ $labels.engine }} has something that its Table does not declare.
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
        expr: max by (engine) (tablekeeper_findings{kind!~"ServerDown|PartitionMissing|ElectionsStopped|HalfCreated|RowsLost"}) > 0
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
