# For `promtool test rules`: each alert is silent on a healthy server, and fires on a sick one.
rule_files: [../../docker/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="slicewire", instance="well"}', values: 1x30}
      - {series: 'slicewire_datasets_failed{instance="well"}', values: 0x30}
      - {series: 'slicewire_reloads_total{instance="well", status="ok"}', values: 0+1x30}
      - {series: 'slicewire_memory_limit_bytes{instance="well"}', values: 100x30}
      - {series: 'slicewire_memory_used_bytes{instance="well"}', values: 99x30}
      - {series: 'slicewire_memory_chunk_bytes{instance="well"}', values: 80x30}
      - {series: 'slicewire_memory_index_bytes{instance="well"}', values: 1x30}
      - {series: 'slicewire_requests_total{instance="well", method="DoGet", status="not_found"}', values: 0+50x30}

      - {series: 'up{job="slicewire", instance="sick"}', values: 0x30}
      - {series: 'slicewire_datasets_failed{instance="sick"}', values: 1x30}
      - {series: 'slicewire_reloads_total{instance="sick", status="refused"}', values: 0x20 1x10}
      - {series: 'slicewire_memory_limit_bytes{instance="sick"}', values: 100x30}
      - {series: 'slicewire_memory_used_bytes{instance="sick"}', values: 95x30}
      - {series: 'slicewire_memory_chunk_bytes{instance="sick"}', values: 0x30}
      - {series: 'slicewire_memory_index_bytes{instance="sick"}', values: 1x30}
      - {series: 'slicewire_requests_total{instance="sick", method="DoGet", status="ok"}', values: 0+50x30}
      - {series: 'slicewire_requests_total{instance="sick", method="DoPut", status="memory_limit"}', values: 0+5x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="sick"}', value: 5}]
