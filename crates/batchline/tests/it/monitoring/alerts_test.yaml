# For `promtool test rules`. Each case asks which alerts fire.
rule_files: [../../../../../deploy/alerts.yaml]
tests:
  - name: a healthy cluster, though one coordinator has lost the repository
    interval: 5m
    input_series:
      - { series: 'batchline_repository_up{instance="a"}', values: 1x8 }
      - { series: 'batchline_repository_up{instance="b"}', values: 0x8 }
      - { series: 'batchline_job_failed{job_name="settle"}', values: 0x8 }
      - { series: 'batchline_job_last_success_timestamp_seconds{job_name="settle"}', values: 0x8 }
      - { series: 'batchline_backlog{pool="busy"}', values: 90x8 }
      - { series: 'batchline_workers{pool="busy"}', values: 1x8 }
      - { series: 'batchline_slots{pool="busy"}', values: 4x8 }
      - { series: 'batchline_busy_slots{pool="busy"}', values: 4x8 }
      - { series: 'batchline_oldest_wait_seconds{pool="busy"}', values: 900x8 }
      - { series: 'batchline_backlog{pool="resting"}', values: 0x8 }
      - { series: 'batchline_workers{pool="resting"}', values: 0x8 }
      - { series: 'batchline_retries_total{job_name="settle",step="load"}', values: 0+1x8 }
      - { series: 'batchline_rows_total{job_name="settle",step="load",outcome="written"}', values: 0+1000x8 }
      - { series: 'batchline_rows_total{job_name="settle",step="load",outcome="skipped"}', values: 0+1x8 }
      - { series: 'batchline_resource_share{resource="shop"}', values: 0.5x8 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 40m, exp_samples: [] }

  - name: no coordinator
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{alertname="BatchlineDown"}', value: 1 }]

  - name: every trouble, each told once though two coordinators show it
    interval: 5m
    input_series:
      - { series: 'batchline_repository_up{instance="a"}', values: 0x8 }
      - { series: 'batchline_job_failed{job_name="settle",instance="a"}', values: 1x8 }
      - { series: 'batchline_job_failed{job_name="settle",instance="b"}', values: 1x8 }
      - { series: 'batchline_job_last_success_timestamp_seconds{job_name="settle"}', values: -93000x8 }
      - { series: 'batchline_backlog{pool="empty"}', values: 1x8 }
      - { series: 'batchline_workers{pool="empty"}', values: 0x8 }
      - { series: 'batchline_slots{pool="idle"}', values: 4x8 }
      - { series: 'batchline_busy_slots{pool="idle"}', values: 0x8 }
      - { series: 'batchline_oldest_wait_seconds{pool="idle"}', values: 900x8 }
      - { series: 'batchline_retries_total{job_name="settle",step="load",instance="a"}', values: 0+8x8 }
      - { series: 'batchline_retries_total{job_name="settle",step="load",instance="b"}', values: 0+8x8 }
      - { series: 'batchline_rows_total{job_name="settle",step="load",outcome="written"}', values: 0+1000x8 }
      - { series: 'batchline_rows_total{job_name="settle",step="load",outcome="skipped"}', values: 0+20x8 }
      - { series: 'batchline_resource_share{resource="shop"}', values: 0x8 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="BatchlineRepositoryDown"}', value: 1 }
          - { labels: '{alertname="BatchlineJobFailed"}', value: 1 }
          - { labels: '{alertname="BatchlineJobStale"}', value: 1 }
          - { labels: '{alertname="BatchlineNoWorkers"}', value: 1 }
          - { labels: '{alertname="BatchlineWorkStuck"}', value: 1 }
          - { labels: '{alertname="BatchlineRetrying"}', value: 1 }
          - { labels: '{alertname="BatchlineSkippingRows"}', value: 1 }
          - { labels: '{alertname="BatchlineResourcePaused"}', value: 1 }
