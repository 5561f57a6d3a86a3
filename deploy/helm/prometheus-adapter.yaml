# Values for the prometheus-adapter chart: the metric on which Triton's replicas scale.
rules:
  custom:
    - seriesQuery: 'nv_inference_queue_duration_us{namespace!="",pod!=""}'
      resources:
        overrides: {namespace: {resource: namespace}, pod: {resource: pod}}
      name: {as: triton_queue_seconds}
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(nv_inference_queue_duration_us{<<.LabelMatchers>>}[1m])) / 1e6
        / clamp_min(sum by (<<.GroupBy>>) (rate(nv_inference_request_success{<<.LabelMatchers>>}[1m])), 0.001)
