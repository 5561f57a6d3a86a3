# docs/monitoring.md has a runbook line for each alert.
groups:
- name: fourview
  rules:
  - alert: FourviewDown
    expr: up{job="fourview"} == 0 or absent(up{job="fourview"})
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Prometheus cannot reach the gateway
  - alert: FourviewEngineDown
    expr: fourview_engine_up == 0
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: The models cannot be run
  - alert: FourviewRefusing
    expr: fourview_accepting == 0 or increase(fourview_objects_total{outcome="refused"}[10m]) > 0
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Senders are being refused
  - alert: FourviewDiskLow
    expr: fourview_disk_free_bytes < 10e9
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Under 10 GB is free in the state folder
  - alert: FourviewQueueSlow
    expr: fourview_queue_age_seconds{queue="live"} > 300
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: A live study has waited over five minutes
  - alert: FourviewDeliveryStuck
    expr: fourview_undelivered_reports > 0 unless on (instance, destination) increase(fourview_deliveries_total{outcome="delivered"}[5m])
      > 0
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: Reports are waiting and none is delivered
  - alert: FourviewStudiesFailing
    expr: fourview_failing_studies > 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A study is being tried again and again
  - alert: FourviewStudiesSetAside
    expr: fourview_set_aside_studies > 0
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: A study keeps failing
  - alert: FourviewManyUnscored
    expr: sum by (instance) (increase(fourview_results_total{status="not_scored"}[1h])) > 10 and sum by (instance)
      (increase(fourview_results_total{status="not_scored"}[1h])) > 0.2 * sum by (instance) (increase(fourview_results_total[1h]))
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: Over a fifth of studies get no score
  - alert: FourviewScoreDrift
    expr: fourview_score_drift_ratio > 0.25 and fourview_score_drift_breasts >= 200
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Recent scores differ from those in the model card
  - alert: FourviewModelFailed
    expr: fourview_failed_versions > 0
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: A model version has failed, so an earlier one is in service, or none
  - alert: FourviewDeviceDrift
    expr: fourview_device_score_drift_ratio > 0.25 and fourview_device_score_drift_breasts >= 200
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: One device's recent scores differ from those in the model card
  # More than four standard errors from the card's rate, and by at least two in a hundred.
  - alert: FourviewFlagRate
    expr: abs(fourview_flag_ratio - fourview_expected_flag_ratio) > clamp_min(4 * sqrt(fourview_expected_flag_ratio
      * (1 - fourview_expected_flag_ratio) / fourview_score_drift_breasts), 0.02) and fourview_score_drift_breasts >= 200
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Far more or fewer breasts are flagged than the model card expects
  # For two hours that were busy a week ago, or for five days.
  - alert: FourviewNoStudies
    expr: fourview_idle_seconds > 2 * 3600 and on (instance) sum by (instance) (increase(fourview_results_total[2h]
      offset 1w)) >= 10 or fourview_idle_seconds > 5 * 86400
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Studies have stopped arriving
