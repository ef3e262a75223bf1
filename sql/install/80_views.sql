-- Looking at pipelines: docs/reference.md describes these.
--
-- A view reads flow's tables with its owner's rights.  The functions here read logs and
-- timers with the reader's; see flow.let_read().

-- pg_monitor sees all pipelines, but nothing that may hold a row's values.  The planner takes this
-- form of the test to pass few rows.  Otherwise its estimates for the views below would start the
-- JIT compiler, which takes far longer than they do.
CREATE VIEW flow.visible WITH (security_barrier) AS
SELECT id, name, owner, CASE WHEN is_managed THEN spec END AS spec, workers, state, is_managed
FROM flow.pipeline_status, pg_has_role(owner, 'USAGE') is_managed
WHERE (is_managed OR pg_has_role('pg_monitor', 'USAGE'))::int = 1;

-- The rows in a source's inbox and in its log from a position on, and when the first arrived.
CREATE FUNCTION flow.backlog(source int, read_to bigint, OUT messages bigint, OUT oldest timestamptz)
LANGUAGE plpgsql STABLE COST 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- An inbox position is a negated time, in microseconds from 2000.  Slices come after 2^62.
    EXECUTE format($sql$
        SELECT coalesce(sum(CASE WHEN "#position" < 0 THEN "#rows"
                                 ELSE least("#rows", "#position" + "#rows" - $1) END), 0),
               min(CASE WHEN "#position" < 0 THEN timestamptz '2000-01-01Z' - "#position" * interval '1 us'
                        WHEN "#position" <= $1 THEN coalesce("#arrivals"[$1 - "#position" + 1], "#arrival")
                        ELSE "#arrival" END)
        FROM flow.log_%s
        WHERE "#rows" > 0 AND "#position" < 1::bigint << 62
          AND ("#position" < 0 OR "#position" + "#rows" > $1)$sql$, source)
    INTO messages, oldest USING read_to;
EXCEPTION WHEN undefined_table THEN
    messages := 0;  -- dropped since the query began
END $$;

CREATE FUNCTION flow.stored_timers(part int, key_columns jsonb)
RETURNS TABLE (key jsonb, trigger_time timestamptz, event_time timestamptz)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE format(
        'SELECT jsonb_build_object(%s), t.at, coalesce(t.event_time, t.at) '
        'FROM flow.timers_%s, unnest(trigger_times, event_times) t (at, event_time)',
        -- A type that is not built in may have a cast to json, which would run as the reader.
        (SELECT string_agg(format(CASE WHEN a.atttypid < 16384 THEN '%L, key_%s'
                                       ELSE '%L, nullif(concat(key_%s), '''')' END,
                                  k ->> 'name', place), ', ')
         FROM jsonb_array_elements(key_columns) WITH ORDINALITY e (k, place)
         JOIN pg_attribute a ON a.attrelid = to_regclass('flow.timers_' || part)
             AND a.attname = 'key_' || place),
        part);
EXCEPTION WHEN undefined_table THEN
    RETURN;
END $$;

-- Windows and sources with handlers count too.  It is a function for its estimate of rows.
CREATE FUNCTION flow.computations_of(pipeline_spec jsonb) RETURNS TABLE (name text, spec jsonb)
LANGUAGE plpgsql IMMUTABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM jsonb_each(pipeline_spec -> 'computations')
                 UNION ALL SELECT * FROM jsonb_each(pipeline_spec -> 'sources') WHERE value ? 'on_message'
                 UNION ALL SELECT key, value || '{"mode": "window"}' FROM jsonb_each(pipeline_spec -> 'windows');
END $$;

CREATE FUNCTION flow.outputs_of(plan jsonb) RETURNS SETOF text
LANGUAGE plpgsql IMMUTABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT o ->> 'stream' FROM jsonb_array_elements(plan -> 'outputs') o;
END $$;

CREATE VIEW flow.errors WITH (security_barrier) AS
SELECT p.name AS pipeline, t.name AS computation, CASE WHEN f.part > 0 THEN f.partition END AS partition,
       f.at, f.sqlstate, own.error, own.detail, own.hint, own.context, f.attempts, own.message
FROM flow.visible p JOIN flow.failure f ON f.pipeline = p.id LEFT JOIN flow.part t ON t.id = f.part
LEFT JOIN LATERAL (SELECT f.* WHERE p.is_managed) own ON true;

CREATE VIEW flow.sources WITH (security_barrier) AS
SELECT p.name AS pipeline, s.name AS source, s.messages, s.future_messages, s.watermark,
       b.messages AS backlog, coalesce(greatest(statement_timestamp() - b.oldest, '0'), '0') AS lag, s.ended,
       s.duplicates
FROM flow.visible p JOIN flow.log_status s ON s.pipeline = p.id AND s.kind = 'source',
     flow.backlog(s.id, CASE WHEN s.has_readers THEN s.read_to ELSE 0 END) b;

-- A stream with no log is as far as the jobs that write it.  A source's bytes are counted by its readers.
CREATE VIEW flow.streams WITH (security_barrier) AS
SELECT p.name AS pipeline, s.*
FROM flow.visible p,
LATERAL (
    SELECT l.name AS stream, l.watermark AS event_watermark, l.arrival AS system_watermark, l.messages,
           (SELECT coalesce(max(bytes), 0)::bigint
            FROM (SELECT sum(n.bytes) FROM flow.feeds f JOIN flow.tally n USING (part)
                  WHERE f.log = l.id AND n.input = l.name AND n.output = '' GROUP BY part) r (bytes)) AS bytes,
           (flow.backlog(l.id, CASE WHEN l.has_readers THEN l.read_to ELSE 0 END)).messages AS backlog
    FROM flow.log_status l WHERE l.pipeline = p.id AND l.kind = 'source'
    UNION ALL
    SELECT stream, coalesce(l.watermark, j.watermark), coalesce(l.arrival, j.system), n.messages, n.bytes,
           CASE WHEN l.id IS NULL THEN 0 ELSE (flow.backlog(l.id, l.read_to)).messages END
    FROM flow.part t
    CROSS JOIN flow.outputs_of(t.plan) stream
    LEFT JOIN flow.log_status l ON l.pipeline = p.id AND l.kind = 'stream' AND l.name = stream,
    LATERAL (SELECT min(watermark) AS watermark, min(system) AS system
             FROM flow.part h JOIN flow.job ON part = h.id
             WHERE (h.pipeline, h.kind, h.name) = (p.id, t.kind, coalesce(t.plan ->> 'host', t.name))) j,
    LATERAL (SELECT coalesce(sum(messages), 0)::bigint AS messages, coalesce(sum(bytes), 0)::bigint AS bytes
             FROM flow.tally WHERE part = t.id AND output = stream) n
    WHERE t.pipeline = p.id AND t.kind = 'computation'
) s;

CREATE VIEW flow.pipelines WITH (security_barrier) AS
SELECT p.name AS pipeline, p.state, p.owner, p.workers,
       (unread.messages + (SELECT coalesce(sum(j.held), 0) FROM flow.part t JOIN flow.job j ON j.part = t.id
                           WHERE t.pipeline = p.id))::bigint AS backlog,
       coalesce(greatest(statement_timestamp() - unread.oldest, '0'), '0') AS lag,
       (SELECT CASE WHEN p.is_managed THEN f.error ELSE 'SQLSTATE ' || f.sqlstate END
        FROM flow.failure f WHERE f.pipeline = p.id ORDER BY f.at DESC LIMIT 1) AS last_error,
       CASE WHEN statement_timestamp() - unread.oldest > current_setting('flow.backlog_warning')::interval
            THEN format('its backlog has been growing since %s', date_trunc('second', unread.oldest))
            END AS warning
FROM flow.visible p,
LATERAL (
    SELECT coalesce(sum(b.messages), 0) AS messages, min(b.oldest) FILTER (WHERE s.kind = 'source') AS oldest
    FROM flow.log_status s, flow.backlog(s.id, CASE WHEN s.has_readers THEN s.read_to ELSE 0 END) b
    WHERE s.pipeline = p.id
) unread;

CREATE VIEW flow.partitions WITH (security_barrier) AS
SELECT p.name AS pipeline, t.name AS computation, j.partition, j.lower_key, j.upper_key,
       CASE WHEN p.state IN ('working', 'draining')
            THEN flow.worker_pid(p.owner, p.id, p.workers, j.part + j.partition) END AS pid,
       (SELECT sum(c.position)::bigint FROM flow.cursor c WHERE (c.part, c.partition) = (j.part, j.partition))
           AS position,
       j.watermark
FROM flow.visible p JOIN flow.part t ON t.pipeline = p.id JOIN flow.job j ON j.part = t.id
WHERE t.kind = 'computation';

-- A computation that has not run yet is only in the spec.
CREATE VIEW flow.computations WITH (security_barrier) AS
SELECT p.name AS pipeline, c.name AS computation, c.spec ->> 'mode' AS mode,
       CASE WHEN t.id IS NULL THEN (c.spec -> 'partitions')::int ELSE j.partitions END AS partitions,
       n.messages_in, n.messages_out, n.late_messages, n.skipped, n.dead_letters, n.timers_fired,
       n.visits, CASE WHEN t.plan ? 'host' IS NOT true THEN j.watermark END AS watermark,
       i.unread + j.held AS backlog,
       CASE WHEN p.state = 'completed' OR j.done OR t.plan ? 'host' THEN NULL
            WHEN p.state NOT IN ('working', 'draining') THEN 'the pipeline to be started'
            WHEN flow.worker_pid(p.owner, p.id, p.workers, 0) IS NULL THEN 'a worker'
            WHEN EXISTS (SELECT FROM flow.failure f WHERE f.pipeline = p.id AND f.part IN (t.id, -p.id))
                THEN 'a retry: see flow.errors'
            WHEN i.opening IS NOT NULL THEN format('the backfill of "%s"', i.opening)
            WHEN t.plan -> 'inputs' = '[]' THEN 'its next visit'
            WHEN t.plan ? 'throttler' AND (i.unread > 0 OR j.held > 0 AND t.plan -> 'in_order' = 'false')
                THEN format('throttler "%s"', t.plan ->> 'throttler')
            WHEN i.unread > 0 THEN (
                SELECT 'the readers of "' || min(s.name) || '"' FROM flow.log_status s
                WHERE s.pipeline = p.id AND s.plan ->> 'host' = c.name
                  AND s.position - s.read_to > current_setting('flow.max_backlog')::int)
            WHEN j.await_event < 'infinity'
                THEN format('the watermark of "%s" to reach %s', i.slowest, j.await_event)
            WHEN j.await_clock < 'infinity' THEN format('the clock to reach %s', j.await_clock)
            ELSE 'messages' END AS waiting_for
FROM flow.visible p
CROSS JOIN flow.computations_of((SELECT spec FROM flow.pipeline WHERE id = p.id)) c
LEFT JOIN flow.part t ON t.pipeline = p.id AND t.kind = 'computation' AND t.name = c.name,
LATERAL (
    SELECT coalesce(sum(messages) FILTER (WHERE output = '' AND kind = 'message'), 0)::bigint AS messages_in,
           coalesce(sum(messages) FILTER (WHERE output <> ''), 0)::bigint AS messages_out,
           coalesce(sum(messages) FILTER (WHERE output = '' AND kind = 'timer'), 0)::bigint AS timers_fired,
           coalesce(sum(messages) FILTER (WHERE output = '' AND kind = 'visit'), 0)::bigint AS visits,
           coalesce(sum(late), 0)::bigint AS late_messages,
           coalesce(sum(skipped), 0)::bigint AS skipped,
           coalesce(sum(dead_letters), 0)::bigint AS dead_letters
    FROM flow.tally WHERE part = t.id
) n,
LATERAL (
    SELECT count(*)::int AS partitions,
           coalesce(sum(held), 0)::bigint AS held,
           coalesce(min(watermark), '-infinity') AS watermark,
           min(await_event) AS await_event, min(await_clock) AS await_clock, bool_and(done) AS done
    FROM flow.job WHERE part = t.id
) j,
LATERAL (
    SELECT coalesce(sum((flow.backlog(s.id, r.read_to)).messages), 0)::bigint AS unread,
           min(s.name) FILTER (WHERE NOT s.opened) AS opening,
           (array_agg(s.name ORDER BY s.idle, s.watermark))[1] AS slowest
    FROM (SELECT log, min(position) AS read_to FROM flow.cursor WHERE part = t.id GROUP BY log) r
    JOIN flow.log_status s ON s.id = r.log
) i;

CREATE VIEW flow.timers WITH (security_barrier) AS
SELECT p.name AS pipeline, t.plan ->> 'computation' AS computation, t.plan ->> 'name' AS stream, s.*
FROM flow.visible p
JOIN flow.part t ON t.pipeline = p.id AND t.kind = 'timers' AND t.plan ?| '{on_timer, layout}',
     flow.stored_timers(CASE WHEN p.is_managed THEN t.id END, t.plan -> 'key') s;

-- For each message of an input, or timer or visit, how much has been emitted to an output.
CREATE VIEW flow.lineage WITH (security_barrier) AS
SELECT p.name AS pipeline, t.name AS computation, i.input, o ->> 'stream' AS output,
       coalesce(sent.messages, 0)::float8 / nullif(i.messages, 0) AS message_ratio,
       coalesce(sent.bytes, 0)::float8 / nullif(i.bytes, 0) AS byte_ratio
FROM flow.visible p
JOIN flow.part t ON t.pipeline = p.id AND t.kind = 'computation',
LATERAL (SELECT input, sum(messages) AS messages, sum(bytes) AS bytes
         FROM flow.tally WHERE part = t.id AND output = '' GROUP BY input) i,
jsonb_array_elements(t.plan -> 'outputs') o,
LATERAL (SELECT sum(messages) AS messages, sum(bytes) AS bytes
         FROM flow.tally WHERE part = t.id AND input = i.input AND output = o ->> 'stream') sent
WHERE o -> 'depends_on' ? i.input;

-- One table and no join, so that rows can be deleted through it.
CREATE VIEW flow.dead_letters WITH (security_barrier) AS
SELECT (SELECT p.name FROM flow.visible p WHERE p.id = d.pipeline) AS pipeline,
       d.id, d.computation, d.stream, d.key, d.message, d.event_time, d.error, d.failed_at, d.message_id,
       d.redriving, d.is_final,
       CASE WHEN d.is_delete THEN 'delete' WHEN d.old_fields IS NOT NULL THEN 'update'
            WHEN d.message IS NOT NULL THEN 'insert' END AS operation
FROM flow.dead_letter d WHERE d.pipeline IN (SELECT id FROM flow.visible WHERE is_managed);

GRANT SELECT ON flow.visible, flow.pipelines, flow.sources, flow.computations, flow.partitions,
    flow.streams, flow.timers, flow.lineage, flow.errors TO PUBLIC;
GRANT SELECT, DELETE ON flow.dead_letters TO PUBLIC;
GRANT USAGE ON SCHEMA flow TO pg_monitor;

CREATE FUNCTION flow.pipeline_state(p text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    found_state text := (SELECT state FROM flow.visible WHERE name = p);
BEGIN
    IF found_state IS NULL THEN
        PERFORM flow.invoke('find_pipeline', p, '{}');  -- raises the reason
    END IF;
    RETURN found_state;
END $$;

CREATE FUNCTION flow.get_spec(p text) RETURNS jsonb
BEGIN ATOMIC
    SELECT flow.invoke('find_pipeline', p, '{}');
    SELECT spec FROM flow.visible WHERE name = p;
END;
