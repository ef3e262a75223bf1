# Custom queries for the Prometheus community's postgres_exporter: pass this file as --extend.query-path.
# They give the same series as flow.metrics().

flow_pipeline:
  query: TABLE flow.pipeline_metrics
  master: true
  metrics:
    - pipeline: {usage: LABEL}
    - working: {usage: GAUGE, description: "1 if its state is working, else 0."}
    - backlog_messages: {usage: GAUGE, description: "Messages that are captured and not yet delivered."}
    - lag_seconds: {usage: GAUGE, description: "Age of its oldest unread message."}
    - errors: {usage: GAUGE, description: "Partitions that are stuck on an error."}
    - dead_letters: {usage: GAUGE, description: "Dead letters that are neither redriven nor deleted."}
    - disk_bytes: {usage: GAUGE, description: "Size of its logs, states, timers and windows."}

flow_source:
  query: TABLE flow.source_metrics
  master: true
  metrics:
    - pipeline: {usage: LABEL}
    - source: {usage: LABEL}
    - messages_total: {usage: COUNTER, description: "Rows taken in."}
    - duplicates_total: {usage: COUNTER, description: "Rows dropped by dedup_by."}
    - backlog_messages: {usage: GAUGE, description: "Rows that its slowest reader has not read."}
    - lag_seconds: {usage: GAUGE, description: "Age of its oldest unread row."}
    - watermark_timestamp_seconds: {usage: GAUGE, description: "Its watermark, as Unix time."}

flow_computation:
  query: TABLE flow.computation_metrics
  master: true
  metrics:
    - pipeline: {usage: LABEL}
    - computation: {usage: LABEL}
    - messages_in_total: {usage: COUNTER, description: "Messages delivered to it."}
    - messages_out_total: {usage: COUNTER, description: "Messages that it has emitted."}
    - late_messages_total: {usage: COUNTER, description: "Messages that came behind the watermark."}
    - dead_letters_total: {usage: COUNTER, description: "Messages and timers that it has set aside."}
    - timers_fired_total: {usage: COUNTER, description: "Timers fired and windows closed."}
    - backlog_messages: {usage: GAUGE, description: "Messages that it has not read, or holds."}
    - lag_seconds: {usage: GAUGE, description: "Age of its oldest unread message."}
    - watermark_timestamp_seconds: {usage: GAUGE, description: "Its watermark, as Unix time."}
    - epochs_total: {usage: COUNTER, description: "Epochs committed."}
    - read_seconds_total: {usage: COUNTER, description: "Time spent reading logs."}
    - process_seconds_total: {usage: COUNTER, description: "Time spent in handlers and loading states."}
    - write_seconds_total: {usage: COUNTER, description: "Time spent writing states, timers and outputs."}
    - commit_seconds_total: {usage: COUNTER, description: "Time spent committing."}
    - cache_lookups_total: {usage: COUNTER, description: "Keys looked up in its cache."}
    - cache_misses_total: {usage: COUNTER, description: "Lookups that went to the tables."}
