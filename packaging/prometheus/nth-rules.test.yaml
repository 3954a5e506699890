rule_files: [nth-rules.yaml]

tests:
  - name: actions are summed over kinds, and keep the target's labels
    interval: 1m
    input_series:
      - {series: 'drainlock_incidents_total{instance="a", kind="spot", outcome="drained"}', values: 2x3}
      - {series: 'drainlock_incidents_total{instance="a", kind="lifecycle", outcome="drained"}', values: 3x3}
      - {series: 'drainlock_incidents_total{instance="a", kind="spot", outcome="incomplete"}', values: 1x3}
      - {series: 'drainlock_incidents_total{instance="a", kind="spot", outcome="unreachable"}', values: 2x3}
      - {series: 'drainlock_incidents_total{instance="a", kind="spot", outcome="interrupted"}', values: 4x3}
      - {series: 'drainlock_incidents_total{instance="a", kind="rebalance", outcome="notified"}', values: 50x3}
      - {series: 'drainlock_actions_total{instance="a", action="cordon"}', values: 13x3}
      - {series: 'drainlock_actions_total{instance="a", action="complete_hook"}', values: 3x3}
      - {series: 'drainlock_actions_total{instance="a", action="uncordon"}', values: 2x3}
    promql_expr_test:
      - expr: actions_total
        eval_time: 3m
        exp_samples:
          - {labels: 'actions_total{instance="a", node_action="cordon-and-drain", node_status="success"}', value: 5}
          - {labels: 'actions_total{instance="a", node_action="cordon-and-drain", node_status="error"}', value: 7}
          - {labels: 'actions_total{instance="a", node_action="cordon", node_status="success"}', value: 13}
          - {labels: 'actions_total{instance="a", node_action="pre-drain", node_status="success"}', value: 13}
          - {labels: 'actions_total{instance="a", node_action="post-drain", node_status="success"}', value: 3}
          - {labels: 'actions_total{instance="a", node_action="uncordon", node_status="success"}', value: 2}

  - name: each source is one of NTH's monitors
    interval: 1m
    input_series:
      - {series: 'drainlock_errors_total{source="spot"}', values: 1x1}
      - {series: 'drainlock_errors_total{source="maintenance"}', values: 2x1}
      - {series: 'drainlock_errors_total{source="rebalance"}', values: 3x1}
      - {series: 'drainlock_errors_total{source="lifecycle"}', values: 4x1}
      - {series: 'drainlock_errors_total{source="queue"}', values: 5x1}
      - {series: 'drainlock_errors_total{source="webhook"}', values: 6x1}
      - {series: 'drainlock_nodes{instance="a"}', values: 40x1}
    promql_expr_test:
      - expr: events_error_total
        eval_time: 1m
        exp_samples:
          - {labels: 'events_error_total{event_error_where="SPOT_ITN_MONITOR"}', value: 1}
          - {labels: 'events_error_total{event_error_where="SCHEDULED_EVENT_MONITOR"}', value: 2}
          - {labels: 'events_error_total{event_error_where="REBALANCE_RECOMMENDATION_MONITOR"}', value: 3}
          - {labels: 'events_error_total{event_error_where="ASG_LIFECYCLE_MONITOR"}', value: 4}
          - {labels: 'events_error_total{event_error_where="SQS_MONITOR"}', value: 5}
      - expr: nth_tagged_nodes
        eval_time: 1m
        exp_samples:
          - {labels: 'nth_tagged_nodes{instance="a"}', value: 40}
