# docs/monitoring.md explains these rules, and docs/runbook.md says what to do about each alert.
#
# A `count5m` is the number of events in five minutes. increase() alone would miss what a series
# counted before its first scrape, so each takes the first of these that applies:
#   the counter was reset: increase();  it is older than the window: the difference;  else: its value.
#
# Longer windows add those counts up. At this interval ten of them hold the same event, which is why
# a floor of three events reads `3 * 10`. Change the interval and the floors together.
groups:
  - name: lastword
    interval: 30s
    rules:
      - record: upstream_model_outcome_silent:lastword_lost_answers:count5m
        expr: |
          sum by (upstream, model, outcome, silent) (
            increase(lastword_lost_answers_total[5m])
              and resets(lastword_lost_answers_total[5m]) > 0
            or last_over_time(lastword_lost_answers_total[5m])
              - last_over_time(lastword_lost_answers_total[10m] offset 5m) >= 0
            or last_over_time(lastword_lost_answers_total[5m])
          )

      - record: upstream_model_outcome:lastword_deliveries:count5m
        expr: |
          sum by (upstream, model, outcome) (
            increase(lastword_deliveries_total[5m])
              and resets(lastword_deliveries_total[5m]) > 0
            or last_over_time(lastword_deliveries_total[5m])
              - last_over_time(lastword_deliveries_total[10m] offset 5m) >= 0
            or last_over_time(lastword_deliveries_total[5m])
          )

      - record: upstream_model:lastword_left_in_silence:count5m
        expr: |
          sum by (upstream, model) (
            increase(lastword_left_in_silence_total[5m])
              and resets(lastword_left_in_silence_total[5m]) > 0
            or last_over_time(lastword_left_in_silence_total[5m])
              - last_over_time(lastword_left_in_silence_total[10m] offset 5m) >= 0
            or last_over_time(lastword_left_in_silence_total[5m])
          )

      - record: upstream_code:lastword_diagnostics:count5m
        expr: |
          sum by (upstream, code) (
            increase(lastword_diagnostics_total[5m])
              and resets(lastword_diagnostics_total[5m]) > 0
            or last_over_time(lastword_diagnostics_total[5m])
              - last_over_time(lastword_diagnostics_total[10m] offset 5m) >= 0
            or last_over_time(lastword_diagnostics_total[5m])
          )

      - record: upstream_outcome:lastword_outcomes:count5m
        expr: |
          sum by (upstream, outcome) (
            increase(lastword_outcomes_total[5m])
              and resets(lastword_outcomes_total[5m]) > 0
            or last_over_time(lastword_outcomes_total[5m])
              - last_over_time(lastword_outcomes_total[10m] offset 5m) >= 0
            or last_over_time(lastword_outcomes_total[5m])
          )

      - record: sink:lastword_dropped_records:count5m
        expr: |
          sum by (sink) (
            increase(lastword_dropped_records_total[5m])
              and resets(lastword_dropped_records_total[5m]) > 0
            or last_over_time(lastword_dropped_records_total[5m])
              - last_over_time(lastword_dropped_records_total[10m] offset 5m) >= 0
            or last_over_time(lastword_dropped_records_total[5m])
          )

      - record: cause:lastword_worker_deaths:count5m
        expr: |
          sum by (cause) (
            increase(lastword_worker_deaths_total[5m])
              and resets(lastword_worker_deaths_total[5m]) > 0
            or last_over_time(lastword_worker_deaths_total[5m])
              - last_over_time(lastword_worker_deaths_total[10m] offset 5m) >= 0
            or last_over_time(lastword_worker_deaths_total[5m])
          )

      - record: upstream_model:lastword_lost_answers:count5m
        expr: sum by (upstream, model) (upstream_model_outcome_silent:lastword_lost_answers:count5m)

      # Answers given and answers lost. A client's mistakes neither raise a share nor dilute it.
      - record: upstream_model:lastword_answers_due:count5m
        expr: |
          sum by (upstream, model) (
            upstream_model_outcome_silent:lastword_lost_answers:count5m
            or upstream_model_outcome:lastword_deliveries:count5m{
              outcome=~"completed|tool_use|paused|incomplete|refusal"
            }
          )

      - record: upstream_model:lastword_lost_share:ratio5m
        expr: upstream_model:lastword_lost_answers:count5m / (upstream_model:lastword_answers_due:count5m > 0)

      - record: upstream_model:lastword_lost_share:ratio30m
        expr: |
          sum_over_time(upstream_model:lastword_lost_answers:count5m[30m])
            / (sum_over_time(upstream_model:lastword_answers_due:count5m[30m]) > 0)

      - record: upstream_model:lastword_lost_share:ratio1h
        expr: |
          sum_over_time(upstream_model:lastword_lost_answers:count5m[1h])
            / (sum_over_time(upstream_model:lastword_answers_due:count5m[1h]) > 0)

      - record: upstream_model:lastword_lost_share:ratio6h
        expr: |
          sum_over_time(upstream_model:lastword_lost_answers:count5m[6h])
            / (sum_over_time(upstream_model:lastword_answers_due:count5m[6h]) > 0)

      - alert: LastwordSilentTruncation
        expr: |
          (
            sum by (upstream, model) (
              sum_over_time(upstream_model_outcome_silent:lastword_lost_answers:count5m{silent="true", outcome=~"transport_closed|error"}[15m])
            ) >= 3 * 10
          ) / sum_over_time(upstream_model:lastword_answers_due:count5m[15m]) > 0.02
        for: 2m
        labels: {severity: page}
        annotations:
          summary: >-
            {{ $labels.upstream }}/{{ $labels.model }} cuts off {{ $value | humanizePercentage }}
            of its answers under HTTP 200.
          runbook: docs/runbook.md#lastwordsilenttruncation

      # Most clients give up on a stall before Lastword does.
      - alert: LastwordStalls
        expr: |
          (
            sum by (upstream, model) (
              sum_over_time(upstream_model_outcome_silent:lastword_lost_answers:count5m{outcome="timeout"}[15m])
              or sum_over_time(upstream_model:lastword_left_in_silence:count5m[15m])
            ) >= 3 * 10
          ) / sum_over_time(upstream_model:lastword_answers_due:count5m[15m]) > 0.02
        for: 2m
        labels: {severity: page}
        annotations:
          summary: >-
            {{ $labels.upstream }}/{{ $labels.model }} stalls on {{ $value | humanizePercentage }}
            of its answers.
          runbook: docs/runbook.md#lastwordstalls

      # 0.01 is the error budget of an objective of 99%.
      - alert: LastwordFastBurn
        expr: |
          upstream_model:lastword_lost_share:ratio1h > 14.4 * 0.01
          and upstream_model:lastword_lost_share:ratio5m > 14.4 * 0.01
          and sum_over_time(upstream_model:lastword_lost_answers:count5m[1h]) >= 5 * 10
        for: 2m
        labels: {severity: page}
        annotations:
          summary: >-
            {{ $labels.upstream }}/{{ $labels.model }} lost {{ $value | humanizePercentage }}
            of its answers in the last hour.
          runbook: docs/runbook.md#lastwordfastburn

      - alert: LastwordSlowBurn
        expr: |
          upstream_model:lastword_lost_share:ratio6h > 6 * 0.01
          and upstream_model:lastword_lost_share:ratio30m > 6 * 0.01
          and sum_over_time(upstream_model:lastword_lost_answers:count5m[6h]) >= 10 * 10
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: >-
            {{ $labels.upstream }}/{{ $labels.model }} lost {{ $value | humanizePercentage }}
            of its answers in the last six hours.
          runbook: docs/runbook.md#lastwordslowburn

      # A cut, a token limit or a resumed stream can cause the codes that are left out. Where they
      # spoil a claimed success, they count as `invalid`.
      - alert: LastwordProtocolDrift
        expr: |
          (
            sum_over_time(upstream_code:lastword_diagnostics:count5m{
              code!~"missing_terminal|truncated_event|missing_start|open_unit_at_terminal|invalid_tool_arguments|empty_answer|max_.*"
            }[30m]) >= 5 * 10
            or label_replace(
              sum by (upstream) (
                sum_over_time(upstream_outcome:lastword_outcomes:count5m{outcome="invalid"}[30m])
              ) >= 5 * 10, "code", "invalid", "", ""
            )
          ) / on (upstream) group_left ()
            sum by (upstream) (sum_over_time(upstream_outcome:lastword_outcomes:count5m[30m])) > 0.01
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: >-
            {{ $labels.upstream }} strays from its protocol: {{ $labels.code }}.
          runbook: docs/runbook.md#lastwordprotocoldrift

      - alert: LastwordDown
        expr: |
          absent(up{job="lastword"} == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: >-
            No instance of Lastword answers Prometheus.
          runbook: docs/runbook.md#lastworddown

      - alert: LastwordReplicaDown
        expr: |
          up{job="lastword"} == 0 and on (job) up{job="lastword"} == 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: >-
            {{ $labels.instance }} does not answer Prometheus, while other replicas do.
          runbook: docs/runbook.md#lastwordreplicadown

      - alert: LastwordWorkerDied
        expr: |
          max_over_time(cause:lastword_worker_deaths:count5m[30m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: >-
            A worker of Lastword was replaced ({{ $labels.cause }}), and its streams broke off.
          runbook: docs/runbook.md#lastwordworkerdied

      - alert: LastwordDroppedRecords
        expr: |
          max_over_time(sink:lastword_dropped_records:count5m[30m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: >-
            Lastword dropped records that were meant for its sink "{{ $labels.sink }}".
          runbook: docs/runbook.md#lastworddroppedrecords
