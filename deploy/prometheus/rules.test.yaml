# promtool test rules deploy/prometheus/rules.test.yaml
# In each test, installation `bad` must alert, and `good`, which comes close, must not.
rule_files: [rules.yaml]
tests:
  - name: a service is down whether it is unready, unreachable or gone, but not while one replica serves
    interval: 1m
    input_series:
      - {series: 'neurorad_ready{job="neurorad", installation="bad", component="gateway"}', values: 0x30}
      - {series: 'up{job="neurorad", installation="bad", component="gateway"}', values: 1x30}
      - {series: 'up{job="neurorad", installation="bad", component="features"}', values: 0x30}
      - {series: 'up{job="neurorad", installation="bad", component="segmentation"}', values: 1 1 stale}
      - {series: 'neurorad_ready{job="neurorad", installation="good", component="features", pod="a"}', values: 1x30}
      - {series: 'neurorad_ready{job="neurorad", installation="good", component="features", pod="b"}', values: 0x30}
      - {series: 'up{job="neurorad", installation="good", component="features", pod="a"}', values: 1x30}
      - {series: 'up{job="neurorad", installation="good", component="features", pod="c"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: NeuroradServiceDown, exp_alerts: []}
      - eval_time: 20m
        alertname: NeuroradServiceDown
        exp_alerts:
          - exp_labels: {severity: critical, installation: bad, component: gateway}
            exp_annotations: {summary: No gateway replica is ready.}
          - exp_labels: {severity: critical, installation: bad, component: features}
            exp_annotations: {summary: No features replica is ready.}
          - exp_labels: {severity: critical, installation: bad, component: segmentation}
            exp_annotations: {summary: No segmentation replica is ready.}

  - name: the server's failures and its refusals alert, and callers' mistakes do not
    interval: 1m
    input_series:
      - {series: 'neurorad_request_duration_seconds_count{job="neurorad", installation="bad", operation="predict", outcome="ok"}', values: 0+70x30}
      - {series: 'neurorad_request_duration_seconds_count{job="neurorad", installation="bad", operation="predict", outcome="unavailable"}', values: 0+10x30}
      - {series: 'neurorad_request_duration_seconds_count{job="neurorad", installation="bad", operation="predict", outcome="busy"}', values: 0+20x30}
      - {series: 'neurorad_request_duration_seconds_count{job="neurorad", installation="good", operation="predict", outcome="invalid_input"}', values: 0+87x30}
      - {series: 'neurorad_request_duration_seconds_count{job="neurorad", installation="good", operation="predict", outcome="internal"}', values: 0+4x30}
      - {series: 'neurorad_request_duration_seconds_count{job="neurorad", installation="good", operation="predict", outcome="busy"}', values: 0+9x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: NeuroradRequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical, installation: bad}
            exp_annotations: {summary: 10% of predictions fail through no fault of the caller.}
      - eval_time: 20m
        alertname: NeuroradOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, installation: bad}
            exp_annotations: {summary: 20% of predictions are refused with 429.}

  - name: a long queue names its stage
    interval: 1m
    input_series:
      - {series: 'neurorad_stage_wait_seconds_bucket{job="neurorad", installation="bad", stage="segmentation", le="10"}', values: 0+90x30}
      - {series: 'neurorad_stage_wait_seconds_bucket{job="neurorad", installation="bad", stage="segmentation", le="20"}', values: 0+100x30}
      - {series: 'neurorad_stage_wait_seconds_bucket{job="neurorad", installation="bad", stage="segmentation", le="+Inf"}', values: 0+100x30}
      - {series: 'neurorad_stage_wait_seconds_bucket{job="neurorad", installation="good", stage="segmentation", le="10"}', values: 0+96x30}
      - {series: 'neurorad_stage_wait_seconds_bucket{job="neurorad", installation="good", stage="segmentation", le="20"}', values: 0+100x30}
      - {series: 'neurorad_stage_wait_seconds_bucket{job="neurorad", installation="good", stage="segmentation", le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: NeuroradLongQueue
        exp_alerts:
          - exp_labels: {severity: warning, installation: bad, stage: segmentation}
            exp_annotations: {summary: One call in twenty waits over 10 s for segmentation.}

  - name: restarts alert, and the new pods of an upgrade do not
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="neurorad", installation="bad", component="segmentation"}', values: 1x4 2x4 3x4 4x9}
      - {series: 'process_start_time_seconds{job="neurorad", installation="good", component="segmentation", pod="a"}', values: 1x4 2x4 stale}
      - {series: 'process_start_time_seconds{job="neurorad", installation="good", component="segmentation", pod="b"}', values: _x10 3x4 4x9}
    alert_rule_test:
      - eval_time: 20m
        alertname: NeuroradRestarting
        exp_alerts:
          - exp_labels: {severity: warning, installation: bad, component: segmentation}
            exp_annotations: {summary: The segmentation service has restarted 3 times in 30 minutes.}

  - name: a certificate with 20 days left alerts, and one with 22 does not
    interval: 1m
    input_series:
      - {series: 'neurorad_certificate_expiry_timestamp_seconds{job="neurorad", installation="bad"}', values: 1728000x30}
      - {series: 'neurorad_certificate_expiry_timestamp_seconds{job="neurorad", installation="good"}', values: 1900800x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: NeuroradCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, installation: bad}
            exp_annotations: {summary: The services stop trusting each other in under three weeks.}

  - name: a store that refuses images alerts, and a sender's damaged files do not
    interval: 1m
    input_series:
      - {series: 'neurorad_images_total{job="neurorad", installation="bad", outcome="failed"}', values: 0+1x30}
      - {series: 'neurorad_job_store_up{job="neurorad", installation="away"}', values: 0x30}
      - {series: 'neurorad_images_total{job="neurorad", installation="good", outcome="invalid"}', values: 0+9x30}
      - {series: 'neurorad_images_total{job="neurorad", installation="good", outcome="failed"}', values: 4x30}
      - {series: 'neurorad_job_store_up{job="neurorad", installation="good"}', values: 1x18 0 0}
    alert_rule_test:
      - eval_time: 20m
        alertname: NeuroradImagesRefused
        exp_alerts:
          - exp_labels: {severity: critical, installation: bad}
            exp_annotations: {summary: "The job store is full or away, so images are refused."}
          - exp_labels: {severity: critical, installation: away}
            exp_annotations: {summary: "The job store is full or away, so images are refused."}

  - name: owed results, late jobs and parked jobs alert once, however many gateways report them
    interval: 1m
    input_series:
      - {series: 'neurorad_delivery_age_seconds{job="neurorad", installation="bad"}', values: 0+60x40}
      - {series: 'neurorad_job_overdue_seconds{job="neurorad", installation="bad"}', values: 0+60x40}
      - {series: 'neurorad_jobs{job="neurorad", installation="bad", state="parked", pod="a"}', values: 2x40}
      - {series: 'neurorad_jobs{job="neurorad", installation="bad", state="parked", pod="b"}', values: 2x40}
      - {series: 'neurorad_delivery_age_seconds{job="neurorad", installation="good"}', values: 1700x40}
      - {series: 'neurorad_job_overdue_seconds{job="neurorad", installation="good"}', values: 800x40}
      - {series: 'neurorad_jobs{job="neurorad", installation="good", state="review"}', values: 9x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: NeuroradResultsUndelivered
        exp_alerts:
          - exp_labels: {severity: critical, installation: bad}
            exp_annotations: {summary: A result has been owed for over half an hour.}
      - eval_time: 35m
        alertname: NeuroradJobsBehind
        exp_alerts:
          - exp_labels: {severity: warning, installation: bad}
            exp_annotations: {summary: A job has been due for over 15 minutes.}
      - eval_time: 35m
        alertname: NeuroradJobsParked
        exp_alerts:
          - exp_labels: {severity: warning, installation: bad}
            exp_annotations: {summary: "Jobs that need a person: 2."}
