# The scrape must set job="neurorad", `installation` and `component`. docs/runbook.md has a section for each alert.
groups:
  - name: neurorad
    rules:
      - alert: NeuroradServiceDown
        # The third part still finds a service whose pods have all gone, and with them its targets.
        expr: |
          max by (installation, component) (neurorad_ready{job="neurorad"}) == 0
          or max by (installation, component) (up{job="neurorad"}) == 0
          or 0 * max by (installation, component) (max_over_time(up{job="neurorad"}[1d]))
            unless max by (installation, component) (up{job="neurorad"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.component }} replica is ready.

      - alert: NeuroradRequestsFailing
        expr: |
          sum by (installation) (rate(neurorad_request_duration_seconds_count{job="neurorad", operation="predict", outcome=~"internal|broken_bundle|unavailable|deadline"}[15m]))
          / sum by (installation) (rate(neurorad_request_duration_seconds_count{job="neurorad", operation="predict"}[15m]))
          > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of predictions fail through no fault of the caller."

      - alert: NeuroradOverloaded
        expr: |
          sum by (installation) (rate(neurorad_request_duration_seconds_count{job="neurorad", operation="predict", outcome="busy"}[5m]))
          / sum by (installation) (rate(neurorad_request_duration_seconds_count{job="neurorad", operation="predict"}[5m]))
          > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of predictions are refused with 429."

      - alert: NeuroradLongQueue
        expr: |
          histogram_quantile(0.95, sum by (installation, stage, le) (rate(neurorad_stage_wait_seconds_bucket{job="neurorad"}[5m])))
          > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One call in twenty waits over 10 s for {{ $labels.stage }}.

      - alert: NeuroradRestarting
        expr: sum by (installation, component) (changes(process_start_time_seconds{job="neurorad"}[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} service has restarted {{ $value }} times in 30 minutes.

      - alert: NeuroradCertificateExpiring
        expr: min by (installation) (neurorad_certificate_expiry_timestamp_seconds{job="neurorad"}) - time() < 21 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The services stop trusting each other in under three weeks.

      - alert: NeuroradImagesRefused
        expr: |
          sum by (installation) (increase(neurorad_images_total{job="neurorad", outcome="failed"}[10m])) > 0
          or max by (installation) (neurorad_job_store_up{job="neurorad"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The job store is full or away, so images are refused.

      - alert: NeuroradResultsUndelivered
        expr: max by (installation) (neurorad_delivery_age_seconds{job="neurorad"}) > 1800
        labels: {severity: critical}
        annotations:
          summary: A result has been owed for over half an hour.

      - alert: NeuroradJobsBehind
        expr: max by (installation) (neurorad_job_overdue_seconds{job="neurorad"}) > 900
        labels: {severity: warning}
        annotations:
          summary: A job has been due for over 15 minutes.

      - alert: NeuroradJobsParked
        expr: max by (installation) (neurorad_jobs{job="neurorad", state="parked"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Jobs that need a person: {{ $value }}."
