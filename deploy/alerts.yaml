# Example alerts for Prometheus. The thresholds are starting points; docs/monitoring.md explains the metrics.
# Every coordinator gives the same gauges, so they take `max`. Counters take `sum`.
groups:
  - name: batchline
    rules:
      - alert: BatchlineDown
        expr: absent(batchline_repository_up)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No coordinator can be scraped.

      - alert: BatchlineRepositoryDown
        expr: max(batchline_repository_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No coordinator reaches the job repository.

      - alert: BatchlineJobFailed
        expr: max by (job_name) (batchline_job_failed) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} failed. See: batchline list --job {{ $labels.job_name }}"

      # For daily jobs. Select them by job_name if others run less often.
      - alert: BatchlineJobStale
        expr: time() - max by (job_name) (batchline_job_last_success_timestamp_seconds) > 26 * 3600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} has not completed for 26 hours."

      - alert: BatchlineNoWorkers
        expr: max by (pool) (batchline_backlog) > 0 and max by (pool) (batchline_workers) == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Work waits for pool {{ $labels.pool }}, which has no worker.

      # Slots are free and could be used, yet no task gets one, as when the broker is down.
      - alert: BatchlineWorkStuck
        expr: >-
          max by (pool) (batchline_oldest_wait_seconds) > 600 and max by (pool) (batchline_slots) > 0
          and max by (pool) (batchline_busy_slots) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.pool }} is idle while its tasks wait.

      - alert: BatchlineRetrying
        expr: sum by (job_name, step) (increase(batchline_retries_total[10m])) > 20
        labels: { severity: warning }
        annotations:
          summary: Step {{ $labels.step }} of {{ $labels.job_name }} keeps retrying.

      - alert: BatchlineSkippingRows
        expr: >-
          sum by (job_name, step) (rate(batchline_rows_total{outcome="skipped"}[10m]))
          / sum by (job_name, step) (rate(batchline_rows_total[10m])) > 0.01
        labels: { severity: warning }
        annotations:
          summary: Step {{ $labels.step }} of {{ $labels.job_name }} skips more than 1% of its rows.

      - alert: BatchlineResourcePaused
        expr: max by (resource) (batchline_resource_share) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: A probe has kept work off {{ $labels.resource }} for 30 minutes.
