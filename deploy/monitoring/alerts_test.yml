# Each alert is silent for five healthy minutes, and fires once its fault has lasted.
rule_files: [alerts.yml]
tests:
- interval: 1m
  input_series:
  - {series: 'up{job="fourview"}', values: 1x5 0x10}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewDown}
  - eval_time: 15m
    alertname: FourviewDown
    exp_alerts:
    - exp_labels: {severity: critical, job: fourview}
      exp_annotations: {summary: Prometheus cannot reach the gateway}
- interval: 1m
  input_series:
  - {series: fourview_engine_up, values: 1x5 0x10}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewEngineDown}
  - eval_time: 15m
    alertname: FourviewEngineDown
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: The models cannot be run}
- interval: 1m
  input_series:
  - {series: fourview_accepting, values: 1x5 0x10}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewRefusing}
  - eval_time: 15m
    alertname: FourviewRefusing
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: Senders are being refused}
- interval: 1m
  input_series:
  - {series: fourview_disk_free_bytes, values: 2e10x5 5e9x10}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewDiskLow}
  - eval_time: 15m
    alertname: FourviewDiskLow
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: Under 10 GB is free in the state folder}
- interval: 1m
  input_series:
  - {series: 'fourview_queue_age_seconds{queue="live"}', values: 1x5 400x10}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewQueueSlow}
  - eval_time: 15m
    alertname: FourviewQueueSlow
    exp_alerts:
    - exp_labels: {severity: warning, queue: live}
      exp_annotations: {summary: A live study has waited over five minutes}
- interval: 1m
  input_series:
  - {series: 'fourview_undelivered_reports{destination="PACS"}', values: 0x5 3x10}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewDeliveryStuck}
  - eval_time: 15m
    alertname: FourviewDeliveryStuck
    exp_alerts:
    - exp_labels: {severity: critical, destination: PACS}
      exp_annotations: {summary: Reports are waiting and none is delivered}
- interval: 1m
  input_series:
  - {series: fourview_set_aside_studies, values: 0x5 1x10}
  - {series: fourview_failing_studies, values: 0x5 1x10}
  alert_rule_test:
  - {eval_time: 8m, alertname: FourviewStudiesFailing}
  - eval_time: 15m
    alertname: FourviewStudiesFailing
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: A study is being tried again and again}
  - {eval_time: 5m, alertname: FourviewStudiesSetAside}
  - eval_time: 15m
    alertname: FourviewStudiesSetAside
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: A study keeps failing}
- interval: 1m
  input_series:
  - {series: 'fourview_results_total{status="not_scored"}', values: 0x5 10+10x10}
  - {series: 'fourview_results_total{status="scored"}', values: 0+5x16}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewManyUnscored}
  - eval_time: 15m
    alertname: FourviewManyUnscored
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: Over a fifth of studies get no score}
- interval: 1m
  input_series:
  - {series: 'fourview_score_drift_ratio{model="fvnet"}', values: 0.05x5 0.4x10}
  - {series: 'fourview_score_drift_breasts{model="fvnet"}', values: 400x16}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewScoreDrift}
  - eval_time: 15m
    alertname: FourviewScoreDrift
    exp_alerts:
    - exp_labels: {severity: warning, model: fvnet}
      exp_annotations: {summary: Recent scores differ from those in the model card}
- interval: 1m
  input_series:
  - {series: 'up{job="fourview"}', values: 1x5 stale}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewDown}
  - eval_time: 15m
    alertname: FourviewDown
    exp_alerts:
    - exp_labels: {severity: critical, job: fourview}
      exp_annotations: {summary: "Prometheus cannot reach the gateway"}
- interval: 1m
  input_series:
  - {series: fourview_failed_versions, values: 0x5 1x10}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewModelFailed}
  - eval_time: 15m
    alertname: FourviewModelFailed
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "A model version has failed, so an earlier one is in service, or none"}
- interval: 1m
  input_series:
  - {series: fourview_device_score_drift_ratio, values: 0.1x5 0.4x10}
  - {series: fourview_device_score_drift_breasts, values: 400x16}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewDeviceDrift}
  - eval_time: 15m
    alertname: FourviewDeviceDrift
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "One device's recent scores differ from those in the model card"}
- interval: 1m
  input_series:
  - {series: fourview_flag_ratio, values: 0.08x5 0.15x10}
  - {series: fourview_expected_flag_ratio, values: 0.05x16}
  - {series: fourview_score_drift_breasts, values: 400x16}
  alert_rule_test:
  - {eval_time: 6m, alertname: FourviewFlagRate}
  - eval_time: 15m
    alertname: FourviewFlagRate
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "Far more or fewer breasts are flagged than the model card expects"}
- interval: 1m
  input_series:
  - {series: fourview_idle_seconds, values: 300000x5 500000x10}
  alert_rule_test:
  - {eval_time: 5m, alertname: FourviewNoStudies}
  - eval_time: 15m
    alertname: FourviewNoStudies
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "Studies have stopped arriving"}
- interval: 5m
  input_series:
  - {series: fourview_idle_seconds, values: 0x2040 0+300x40}
  - {series: fourview_results_total, values: 0+1x2080}
  alert_rule_test:
  - {eval_time: 171h, alertname: FourviewNoStudies}
  - eval_time: 173h
    alertname: FourviewNoStudies
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "Studies have stopped arriving"}
