# aws-node-termination-handler's series from drainlock's, for the dashboards and alerts built on them.
groups:
  - name: drainlock-as-nth
    rules:
      - record: actions_total
        labels: {node_action: cordon-and-drain, node_status: success}
        expr: sum without (kind, outcome) (drainlock_incidents_total{outcome="drained"})
      - record: actions_total
        labels: {node_action: cordon-and-drain, node_status: error}
        expr: sum without (kind, outcome) (drainlock_incidents_total{outcome=~"incomplete|unreachable|interrupted"})
      - record: actions_total
        labels: {node_action: cordon, node_status: success}
        expr: sum without (action) (drainlock_actions_total{action="cordon"})
      - record: actions_total
        labels: {node_action: pre-drain, node_status: success}
        expr: sum without (action) (drainlock_actions_total{action="cordon"})
      - record: actions_total
        labels: {node_action: post-drain, node_status: success}
        expr: sum without (action) (drainlock_actions_total{action="complete_hook"})
      - record: actions_total
        labels: {node_action: uncordon, node_status: success}
        expr: sum without (action) (drainlock_actions_total{action="uncordon"})

      - record: events_error_total
        labels: {event_error_where: SPOT_ITN_MONITOR}
        expr: sum without (source) (drainlock_errors_total{source="spot"})
      - record: events_error_total
        labels: {event_error_where: SCHEDULED_EVENT_MONITOR}
        expr: sum without (source) (drainlock_errors_total{source="maintenance"})
      - record: events_error_total
        labels: {event_error_where: REBALANCE_RECOMMENDATION_MONITOR}
        expr: sum without (source) (drainlock_errors_total{source="rebalance"})
      - record: events_error_total
        labels: {event_error_where: ASG_LIFECYCLE_MONITOR}
        expr: sum without (source) (drainlock_errors_total{source="lifecycle"})

  - name: drainlock-queue-as-nth
    rules:
      - record: events_error_total
        labels: {event_error_where: SQS_MONITOR}
        expr: sum without (source) (drainlock_errors_total{source="queue"})
      - record: nth_tagged_nodes
        expr: drainlock_nodes
