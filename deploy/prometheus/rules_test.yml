# promtool test rules deploy/prometheus/rules_test.yml
# Series have a sample a minute. A check lists all that fires at its time.
rule_files: [rules.yml]
evaluation_interval: 30s
tests:
  - name: cuts page, and the alert ends after they do
    interval: 1m
    input_series:
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="completed"}
        values: 0+95x60
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="transport_closed", silent="true"}
        values: 0+5x20 100x40
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 15m
        expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="LastwordSilentTruncation"}', value: 1}
      - eval_time: 45m
        expr: *firing
        exp_samples: []

  - name: cuts in a series that is born at 8 page
    interval: 1m
    input_series:
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="completed"}
        values: 0+1x60
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="transport_closed", silent="true"}
        values: _x10 8x50
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 9m
        expr: *firing
        exp_samples: []
      - eval_time: 18m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordSilentTruncation"}', value: 1}

  - name: stalls page
    interval: 1m
    input_series:
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="completed"}
        values: 0+95x60
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="timeout", silent="true"}
        values: 0+5x60
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordStalls"}', value: 1}

  - name: so do stalls that clients give up on first
    interval: 1m
    input_series:
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="completed"}
        values: 0+95x60
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="cancelled", silent="false"}
        values: 0+5x60
      - series: lastword_left_in_silence_total{upstream="a", model="m"}
        values: 0+5x60
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordStalls"}', value: 1}

  - name: an outage burns fast, and the short window ends the page
    interval: 1m
    input_series:
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="completed"}
        values: 0+100x20 2000x19 2000+100x20
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="error", silent="false"}
        values: 0x20 100+100x19 2000x20
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples: []
      - eval_time: 38m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordFastBurn"}', value: 1}
      - eval_time: 50m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordSlowBurn"}', value: 1}

  - name: a steady 8% burns slowly
    interval: 1m
    input_series:
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="completed"}
        values: 0+92x60
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="error", silent="false"}
        values: 0+8x60
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordSlowBurn"}', value: 1}

  - name: failures within the budget are quiet
    interval: 1m
    input_series:
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="completed"}
        values: 0+1000x60
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="transport_closed", silent="true"}
        values: 0+5x60
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="timeout", silent="true"}
        values: 0+4x60
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 40m
        expr: *firing
        exp_samples: []

  - name: one failure of a kind in a trickle is quiet
    interval: 1m
    input_series:
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="completed"}
        values: 0x5 1x55
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="transport_closed", silent="true"}
        values: _x10 1x50
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="timeout", silent="true"}
        values: 0x10 1x50
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 13m
        expr: *firing
        exp_samples: []
      - eval_time: 16m
        expr: *firing
        exp_samples: []
      - eval_time: 20m
        expr: *firing
        exp_samples: []
      - eval_time: 25m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: []

  - name: clients' mistakes, shutdowns and rescued cuts are quiet
    interval: 1m
    input_series:
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="completed"}
        values: 0+10x60
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="error"}
        values: 0+50x60
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="cancelled"}
        values: 0+50x60
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="incomplete"}
        values: 0+50x60
      - series: lastword_outcomes_total{upstream="a", model="m", outcome="error", fault="client"}
        values: 0+40x60
      - series: lastword_outcomes_total{upstream="a", model="m", outcome="error", fault="upstream"}
        values: 0+10x60
      - series: lastword_outcomes_total{upstream="a", model="m", outcome="transport_closed", fault="upstream"}
        values: 0+5x60
      - series: lastword_errors_total{upstream="a", type="shutdown"}
        values: 0+10x60
      - series: lastword_diagnostics_total{upstream="a", code="missing_terminal"}
        values: 0+5x60
      - series: lastword_diagnostics_total{upstream="a", code="invalid_tool_arguments"}
        values: 0+50x60
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="transport_closed", silent="true"}
        values: 0x60
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 40m
        expr: *firing
        exp_samples: []

  - name: clients' mistakes don't hide cuts
    interval: 1m
    input_series:
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="completed"}
        values: 0+95x60
      - series: lastword_deliveries_total{upstream="a", model="m", outcome="error"}
        values: 0+5000x60
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="transport_closed", silent="true"}
        values: 0+5x60
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordSilentTruncation"}', value: 1}

  - name: a new stop reason is drift
    interval: 1m
    input_series:
      - series: lastword_outcomes_total{upstream="a", model="m", outcome="completed", fault="none"}
        values: 0+100x60
      - series: lastword_diagnostics_total{upstream="a", code="unknown_stop_reason"}
        values: _x10 5+5x50
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples: []
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordProtocolDrift"}', value: 1}

  - name: invalid replies are drift
    interval: 1m
    input_series:
      - series: lastword_outcomes_total{upstream="a", model="m", outcome="completed", fault="none"}
        values: 0+100x60
      - series: lastword_outcomes_total{upstream="a", model="m", outcome="invalid", fault="upstream"}
        values: 0+3x60
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordProtocolDrift"}', value: 1}

  - name: a rare oddity is not drift
    interval: 1m
    input_series:
      - series: lastword_outcomes_total{upstream="a", model="m", outcome="completed", fault="none"}
        values: 0+1x60
      - series: lastword_diagnostics_total{upstream="a", code="unknown_event"}
        values: _x10 2x50
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 35m
        expr: *firing
        exp_samples: []

  - name: a restart is quiet, and staying down pages
    interval: 1m
    input_series:
      - series: up{job="lastword", instance="one"}
        values: 1x5 0 1x5 0x20
    promql_expr_test:
      - eval_time: 7m
        expr: *firing
        exp_samples: []
      - eval_time: 8m
        expr: *firing
        exp_samples: []
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordDown"}', value: 1}

  - name: a target that vanishes pages
    interval: 1m
    input_series:
      - series: up{job="lastword", instance="one"}
        values: 1x5 stale
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples: []
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordDown"}', value: 1}

  - name: one replica of two is a ticket
    interval: 1m
    input_series:
      - series: up{job="lastword", instance="one"}
        values: 1x60
      - series: up{job="lastword", instance="two"}
        values: 1x5 0x55
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: []
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordReplicaDown"}', value: 1}

  - name: a dead worker is a ticket
    interval: 1m
    input_series:
      - series: lastword_worker_deaths_total{cause="killed"}
        values: 0x10 1x50
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 9m
        expr: *firing
        exp_samples: []
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordWorkerDied"}', value: 1}
      - eval_time: 55m
        expr: *firing
        exp_samples: []

  - name: dropped records are a ticket
    interval: 1m
    input_series:
      - series: lastword_dropped_records_total{sink="log"}
        values: 0x10 7x50
      - series: up{job="lastword", instance="one"}
        values: 1x60
    promql_expr_test:
      - eval_time: 9m
        expr: *firing
        exp_samples: []
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LastwordDroppedRecords"}', value: 1}
      - eval_time: 55m
        expr: *firing
        exp_samples: []

  - name: replicas add up, also one that is born at 1
    interval: 1m
    input_series:
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="transport_closed", silent="true", instance="one"}
        values: 100+2x20
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="transport_closed", silent="true", instance="two"}
        values: _x10 1x10
    promql_expr_test:
      - eval_time: 9m
        expr: sum(upstream_model:lastword_lost_answers:count5m)
        exp_samples: [{labels: '{}', value: 10}]
      - eval_time: 12m
        expr: sum(upstream_model:lastword_lost_answers:count5m)
        exp_samples: [{labels: '{}', value: 11}]
      - eval_time: 18m
        expr: sum(upstream_model:lastword_lost_answers:count5m)
        exp_samples: [{labels: '{}', value: 10}]

  - name: a failed scrape does not make an old series new
    interval: 1m
    input_series:
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="transport_closed", silent="true"}
        values: 500x9 stale 500x20
    promql_expr_test:
      - eval_time: 11m
        expr: sum(upstream_model:lastword_lost_answers:count5m)
        exp_samples: [{labels: '{}', value: 0}]
      - eval_time: 15m
        expr: sum(upstream_model:lastword_lost_answers:count5m)
        exp_samples: [{labels: '{}', value: 0}]
      - eval_time: 16m
        expr: sum(upstream_model:lastword_lost_answers:count5m)
        exp_samples: [{labels: '{}', value: 0}]

  - name: a restart neither subtracts nor counts again
    interval: 1m
    input_series:
      - series: lastword_lost_answers_total{upstream="a", model="m", outcome="transport_closed", silent="true"}
        values: 500x9 0 0 0 3x20
    promql_expr_test:
      - eval_time: 12m
        expr: sum(upstream_model:lastword_lost_answers:count5m)
        exp_samples: [{labels: '{}', value: 0}]
      - eval_time: 15m
        expr: sum(upstream_model:lastword_lost_answers:count5m)
        exp_samples: [{labels: '{}', value: 3}]
      - eval_time: 20m
        expr: sum(upstream_model:lastword_lost_answers:count5m)
        exp_samples: [{labels: '{}', value: 0}]
