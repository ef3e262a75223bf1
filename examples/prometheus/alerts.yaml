groups:
  - name: flow
    rules:
      - alert: FlowLagging
        expr: flow_pipeline_lag_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind"
          description: Ask flow.explain() what holds it up.

      - alert: FlowFailing
        expr: flow_pipeline_errors > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} is stuck on an error"
          description: Read flow.errors.

      - alert: FlowDeadLetters
        expr: flow_pipeline_dead_letters > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} has {{ $value }} dead letters"
          description: Read flow.dead_letters, and then redrive or delete them.
