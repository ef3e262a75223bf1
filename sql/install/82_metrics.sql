-- The views' figures in Prometheus's units.  An exporter reads these views, and flow.metrics() prints
-- them: a column of text is a label, and a column's comment is its help.

CREATE FUNCTION flow.unix_time(at timestamptz) RETURNS float8 STABLE
    RETURN CASE WHEN isfinite(at) THEN date_part('epoch', at) END;

CREATE VIEW flow.pipeline_metrics WITH (security_invoker) AS
SELECT pipeline, (state = 'working')::int AS working, backlog AS backlog_messages,
       date_part('epoch', lag) AS lag_seconds,
       (SELECT count(*) FROM flow.errors e WHERE e.pipeline = p.pipeline) AS errors,
       dead_letters, disk_bytes
FROM flow.pipelines p;

CREATE VIEW flow.source_metrics WITH (security_invoker) AS
SELECT pipeline, source, messages AS messages_total, duplicates AS duplicates_total,
       backlog AS backlog_messages, date_part('epoch', lag) AS lag_seconds,
       flow.unix_time(watermark) AS watermark_timestamp_seconds
FROM flow.sources;

CREATE VIEW flow.computation_metrics WITH (security_invoker) AS
SELECT pipeline, computation, messages_in AS messages_in_total, messages_out AS messages_out_total,
       late_messages AS late_messages_total, dead_letters AS dead_letters_total,
       timers_fired AS timers_fired_total, backlog AS backlog_messages,
       date_part('epoch', lag) AS lag_seconds,
       flow.unix_time(watermark) AS watermark_timestamp_seconds, epochs AS epochs_total,
       date_part('epoch', read_time) AS read_seconds_total,
       date_part('epoch', process_time) AS process_seconds_total,
       date_part('epoch', write_time) AS write_seconds_total,
       date_part('epoch', commit_time) AS commit_seconds_total,
       cache_lookups AS cache_lookups_total, cache_misses AS cache_misses_total
FROM flow.computations;

GRANT SELECT ON flow.pipeline_metrics, flow.source_metrics, flow.computation_metrics TO PUBLIC;

COMMENT ON COLUMN flow.pipeline_metrics.working IS '1 if its state is working, else 0.';
COMMENT ON COLUMN flow.pipeline_metrics.backlog_messages
    IS 'Messages that are captured and not yet delivered.';
COMMENT ON COLUMN flow.pipeline_metrics.lag_seconds IS 'Age of its oldest unread message.';
COMMENT ON COLUMN flow.pipeline_metrics.errors IS 'Partitions that are stuck on an error.';
COMMENT ON COLUMN flow.pipeline_metrics.dead_letters IS 'Dead letters that are neither redriven nor deleted.';
COMMENT ON COLUMN flow.pipeline_metrics.disk_bytes IS 'Size of its logs, states, timers and windows.';
COMMENT ON COLUMN flow.source_metrics.messages_total IS 'Rows taken in.';
COMMENT ON COLUMN flow.source_metrics.duplicates_total IS 'Rows dropped by dedup_by.';
COMMENT ON COLUMN flow.source_metrics.backlog_messages IS 'Rows that its slowest reader has not read.';
COMMENT ON COLUMN flow.source_metrics.lag_seconds IS 'Age of its oldest unread row.';
COMMENT ON COLUMN flow.source_metrics.watermark_timestamp_seconds IS 'Its watermark, as Unix time.';
COMMENT ON COLUMN flow.computation_metrics.messages_in_total IS 'Messages delivered to it.';
COMMENT ON COLUMN flow.computation_metrics.messages_out_total IS 'Messages that it has emitted.';
COMMENT ON COLUMN flow.computation_metrics.late_messages_total IS 'Messages that came behind the watermark.';
COMMENT ON COLUMN flow.computation_metrics.dead_letters_total IS 'Messages and timers that it has set aside.';
COMMENT ON COLUMN flow.computation_metrics.timers_fired_total IS 'Timers fired and windows closed.';
COMMENT ON COLUMN flow.computation_metrics.backlog_messages IS 'Messages that it has not read, or holds.';
COMMENT ON COLUMN flow.computation_metrics.lag_seconds IS 'Age of its oldest unread message.';
COMMENT ON COLUMN flow.computation_metrics.watermark_timestamp_seconds IS 'Its watermark, as Unix time.';
COMMENT ON COLUMN flow.computation_metrics.epochs_total IS 'Epochs committed.';
COMMENT ON COLUMN flow.computation_metrics.read_seconds_total IS 'Time spent reading logs.';
COMMENT ON COLUMN flow.computation_metrics.process_seconds_total
    IS 'Time spent in handlers and loading states.';
COMMENT ON COLUMN flow.computation_metrics.write_seconds_total
    IS 'Time spent writing states, timers and outputs.';
COMMENT ON COLUMN flow.computation_metrics.commit_seconds_total IS 'Time spent committing.';
COMMENT ON COLUMN flow.computation_metrics.cache_lookups_total IS 'Keys looked up in its cache.';
COMMENT ON COLUMN flow.computation_metrics.cache_misses_total IS 'Lookups that went to the tables.';

CREATE FUNCTION flow.metrics() RETURNS text STABLE SET jit = off
BEGIN ATOMIC
    WITH subject (kind, figures) AS (
        SELECT 'pipeline', to_jsonb(m) FROM flow.pipeline_metrics m
        UNION ALL SELECT 'source', to_jsonb(m) FROM flow.source_metrics m
        UNION ALL SELECT 'computation', to_jsonb(m) FROM flow.computation_metrics m
    ), family AS (
        SELECT a.attrelid, a.attnum, name, col_description(a.attrelid, a.attnum) AS help,
               string_agg(format(E'%s{%s} %s\n', name, labels, figures -> a.attname), '' ORDER BY labels)
                   AS samples
        FROM subject
        JOIN pg_attribute a ON a.attrelid = format('flow.%s_metrics', kind)::regclass,
        format('flow_%s_%s', kind, a.attname) name,
        LATERAL (SELECT string_agg(format('%s="%s"', key,
                                          replace(regexp_replace(value #>> '{}', E'["\\\\]', E'\\\\\\&', 'g'),
                                                  E'\n', E'\\n')), ',' ORDER BY key <> 'pipeline')
                 FROM jsonb_each(figures) WHERE jsonb_typeof(value) = 'string') l (labels)
        WHERE jsonb_typeof(figures -> a.attname) = 'number'
        GROUP BY 1, 2, 3
    )
    SELECT coalesce(string_agg(format(E'# HELP %1$s %2$s\n# TYPE %1$s %3$s\n%4$s', name, help,
                                      CASE WHEN name ~ '_total$' THEN 'counter' ELSE 'gauge' END, samples),
                               '' ORDER BY attrelid, attnum), '')
    FROM family;
END;
