-- Looking at pipelines: docs/monitoring.md describes these.  They read flow's tables with their
-- owner's rights.

-- pg_monitor sees all pipelines, but nothing that may hold a row's values.  The planner takes this
-- form of the test to pass few rows.  Otherwise its estimates for the views below would start the
-- JIT compiler, which takes far longer than they do.
CREATE VIEW flow.visible WITH (security_barrier) AS
SELECT id, name, owner, CASE WHEN is_managed THEN spec END AS spec, workers, state, schedule, is_managed
FROM flow.pipeline_status, pg_has_role(owner, 'USAGE') is_managed
WHERE (is_managed OR pg_has_role('pg_monitor', 'USAGE'))::int = 1;

CREATE VIEW flow.errors WITH (security_barrier) AS
SELECT p.name AS pipeline, t.name AS computation,
       CASE WHEN f.part > 0 AND f.partition >= 0 THEN f.partition END AS partition,
       f.at, f.sqlstate, own.error, own.detail, own.hint, own.context, f.attempts, own.message
FROM flow.visible p JOIN flow.failure f ON f.pipeline = p.id LEFT JOIN flow.part t ON t.id = f.part
LEFT JOIN LATERAL (SELECT f.* WHERE p.is_managed) own ON true;

CREATE VIEW flow.sources WITH (security_barrier) AS
SELECT p.name AS pipeline, s.name AS source, s.messages, s.future_messages, s.watermark,
       b.messages AS backlog, flow.age(b.oldest) AS lag, s.ended, s.duplicates, flow.rate(s.rate, s.rate_at)
FROM flow.visible p JOIN flow.log_status s ON s.pipeline = p.id AND s.kind = 'source',
     flow.quick_backlog(s.id, s.unread_from) b;

-- A backfill is read into its log in one transaction, and then delivered.  A reader may hold its rows to
-- put them in order, and the last ones until newer rows move the watermark.
CREATE VIEW flow.backfills WITH (security_barrier) AS
SELECT p.name AS pipeline, l.name AS source, b.phase, b.rows, round(b.share::numeric, 3) AS progress,
       CASE WHEN p.state IN ('working', 'draining')
            THEN date_trunc('second', b.seconds_left * interval '1 s') END AS time_left
FROM flow.visible p JOIN flow.log_status l ON l.pipeline = p.id AND l.kind = 'source',
LATERAL (
    SELECT CASE WHEN s.began IS NULL THEN 'waiting' ELSE 'reading' END AS phase,
           coalesce(s.rows, 0) AS rows, share,
           date_part('epoch', statement_timestamp() - s.began) * (1 - share) / share AS seconds_left
    FROM flow.scan_progress(CASE WHEN p.state = 'working' THEN l.id END) s (began, rows, estimate),
         nullif(least(coalesce(s.estimate, 0), 0.99), 0) share
    WHERE NOT l.opened AND (l.plan -> 'backfill')::boolean AND p.state <> 'unknown'
    UNION ALL
    (SELECT 'delivering', l.backfill_rows - r.rest, 1 - r.rest::float8 / l.backfill_rows,
            -- The moving average began at 0.
            r.rest * (1 - flow.rate(1000, l.scanned_at) / 1000)
            / (SELECT nullif(sum(flow.rate(rate, rate_at)), 0) FROM flow.tally
               WHERE part = r.part AND input = l.name AND output = '')
     FROM (SELECT part, least(avg(greatest(l.backfill_end - c.position, 0)) + sum(j.held),
                              l.backfill_rows)::bigint
           FROM flow.cursor c JOIN flow.job j USING (part, partition) WHERE c.log = l.id GROUP BY part
           HAVING bool_or(c.position < l.backfill_end
                          OR (c.releasing AND c.position <= l.backfill_end))) r (part, rest)
     WHERE l.backfill_rows > 0 ORDER BY r.rest DESC LIMIT 1)
) b;

-- A stream with no log is as far as the jobs that write it.  A source's bytes are counted by its readers.
CREATE VIEW flow.streams WITH (security_barrier) AS
SELECT p.name AS pipeline, s.stream, s.event_watermark, s.system_watermark, s.messages, s.bytes,
       coalesce(b.messages, 0) AS backlog, flow.age(b.oldest) AS lag, s.rate,
       flow.part_size(s.log, NULL) AS disk_bytes
FROM flow.visible p
CROSS JOIN LATERAL (
    SELECT l.name AS stream, l.watermark AS event_watermark, l.arrival AS system_watermark, l.messages,
           (SELECT coalesce(max(bytes), 0)::bigint
            FROM (SELECT sum(n.bytes) FROM flow.feeds f JOIN flow.tally n USING (part)
                  WHERE f.log = l.id AND n.input = l.name AND n.output = ''
                  GROUP BY part) r (bytes)) AS bytes,
           flow.rate(l.rate, l.rate_at), l.id AS log, l.unread_from AS read_to
    FROM flow.log_status l WHERE l.pipeline = p.id AND l.kind = 'source'
    UNION ALL
    SELECT stream, coalesce(l.watermark, j.watermark), coalesce(l.arrival, j.system), n.messages, n.bytes,
           n.rate, l.id, l.read_to
    FROM flow.part t
    CROSS JOIN flow.outputs_of(t.plan) stream
    LEFT JOIN flow.log_status l ON l.pipeline = p.id AND l.kind = 'stream' AND l.name = stream,
    LATERAL (SELECT min(watermark) AS watermark, min(system) AS system
             FROM flow.part h JOIN flow.job ON part = h.id
             WHERE (h.pipeline, h.kind, h.name) = (p.id, t.kind, coalesce(t.plan ->> 'host', t.name))) j,
    LATERAL (SELECT coalesce(sum(messages), 0)::bigint AS messages, coalesce(sum(bytes), 0)::bigint AS bytes,
                    coalesce(sum(flow.rate(rate, rate_at)), 0) AS rate
             FROM flow.tally WHERE part = t.id AND output = stream) n
    WHERE t.pipeline = p.id AND t.kind = 'computation'
) s
CROSS JOIN flow.quick_backlog(s.log, s.read_to) b;

CREATE VIEW flow.offsets WITH (security_barrier) AS
SELECT p.name AS pipeline, t.name AS source, o.partition, o.position, o.end_offset,
       greatest(o.end_offset - o.position, 0) AS backlog, o.newest AS newest_event_time
FROM flow.visible p JOIN flow.part t ON t.pipeline = p.id JOIN flow.feed_offset o ON o.log = t.id;

CREATE VIEW flow.outboxes WITH (security_barrier) AS
SELECT p.name AS pipeline, t.name AS sink, t.plan -> 'connector' ->> 'name' AS connector, e.sent,
       coalesce(o.messages, 0) - cardinality(e.settled) AS backlog, flow.age(o.oldest) AS lag
FROM flow.visible p JOIN flow.endpoint e ON e.pipeline = p.id
JOIN flow.part t ON t.id = e.part AND t.kind = 'sink',
LATERAL (SELECT sum(messages), min(queued_at) FROM flow.outbox WHERE part = e.part) o (messages, oldest);

CREATE VIEW flow.pipelines WITH (security_barrier) AS
SELECT p.name AS pipeline, p.state, p.owner, p.workers,
       (unread.messages + (SELECT coalesce(sum(j.held), 0) FROM flow.part t JOIN flow.job j ON j.part = t.id
                           WHERE t.pipeline = p.id))::bigint AS backlog,
       flow.age(unread.oldest) AS lag,
       (SELECT CASE WHEN p.is_managed THEN f.error ELSE 'SQLSTATE ' || f.sqlstate END
        FROM flow.failure f WHERE f.pipeline = p.id ORDER BY f.at DESC LIMIT 1) AS last_error,
       CASE WHEN flow.age(unread.oldest) > current_setting('flow.backlog_warning')::interval
            THEN format('its backlog has been growing since %s', date_trunc('second', unread.oldest))
            END AS warning,
       (SELECT coalesce(sum(flow.rate(rate, rate_at)), 0) FROM flow.log WHERE pipeline = p.id) AS rate,
       (SELECT count(*) FROM flow.dead_letter WHERE pipeline = p.id) AS dead_letters,
       (SELECT coalesce(sum(flow.part_size(id, plan ->> 'state')), 0)::bigint
        FROM flow.part WHERE pipeline = p.id) AS disk_bytes,
       p.schedule
FROM flow.visible p
LEFT JOIN LATERAL (
    SELECT coalesce(sum(messages), 0) AS messages, min(oldest) AS oldest
    FROM (SELECT b.* FROM flow.log_status s, flow.quick_backlog(s.id, s.unread_from) b WHERE s.pipeline = p.id
          UNION ALL SELECT backlog, NULL FROM flow.offsets o WHERE o.pipeline = p.name
          UNION ALL SELECT backlog, statement_timestamp() - lag FROM flow.outboxes o WHERE o.pipeline = p.name) b
) unread ON true;

CREATE VIEW flow.partitions WITH (security_barrier) AS
SELECT p.name AS pipeline, t.name AS computation, j.partition, j.lower_key, j.upper_key,
       CASE WHEN t.plan ? 'companion' THEN flow.companion_pid(j.part, j.partition)
            WHEN p.state IN ('working', 'draining')
            THEN flow.worker_pid(p.owner, p.id, p.workers, j.part + j.partition) END AS pid,
       (SELECT sum(c.position)::bigint FROM flow.cursor c WHERE (c.part, c.partition) = (j.part, j.partition))
           AS position,
       j.watermark,
       (SELECT coalesce(sum(flow.rate(rate, rate_at)), 0) FROM flow.tally n
        WHERE (n.part, n.partition, n.output, n.kind) = (j.part, j.partition, '', 'message')) AS rate,
       j.epoch AS epochs
FROM flow.visible p JOIN flow.part t ON t.pipeline = p.id JOIN flow.job j ON j.part = t.id
WHERE t.kind = 'computation';

-- A computation that has not run yet is only in the spec.
CREATE VIEW flow.computations WITH (security_barrier) AS
SELECT p.name AS pipeline, c.name AS computation, c.spec ->> 'mode' AS mode,
       CASE WHEN t.id IS NULL THEN (c.spec -> 'partitions')::int ELSE j.partitions END AS partitions,
       n.messages_in, n.messages_out, n.late_messages, n.skipped, n.dead_letters, n.timers_fired,
       n.visits, CASE WHEN t.plan ? 'host' IS NOT true THEN j.watermark END AS watermark,
       i.unread + j.held AS backlog,
       flow.ask('waiting_for', p.name, jsonb_build_object('computation', c.name)) #>> '{}' AS waiting_for,
       flow.age(i.oldest) AS lag, n.rate_in, n.rate_out,
       j.epochs, j.read_time, j.process_time, j.write_time, j.commit_time, j.cache_lookups, j.cache_misses,
       round(1 - j.cache_misses::numeric / nullif(j.cache_lookups, 0), 3) AS cache_hit_rate,
       (SELECT coalesce(sum(flow.part_size(id, plan ->> 'state')), 0)::bigint FROM flow.part
        WHERE pipeline = p.id AND (id = t.id OR plan ->> 'computation' = c.name)) AS disk_bytes
FROM flow.visible p
CROSS JOIN flow.computations_of((SELECT spec FROM flow.pipeline WHERE id = p.id)) c
LEFT JOIN flow.part t ON t.pipeline = p.id AND t.kind = 'computation' AND t.name = c.name
LEFT JOIN LATERAL (
    SELECT coalesce(sum(messages) FILTER (WHERE output = '' AND kind = 'message'), 0)::bigint AS messages_in,
           coalesce(sum(messages) FILTER (WHERE output <> ''), 0)::bigint AS messages_out,
           coalesce(sum(messages) FILTER (WHERE output = '' AND kind = 'timer'), 0)::bigint AS timers_fired,
           coalesce(sum(messages) FILTER (WHERE output = '' AND kind = 'visit'), 0)::bigint AS visits,
           coalesce(sum(late), 0)::bigint AS late_messages,
           coalesce(sum(skipped), 0)::bigint AS skipped,
           coalesce(sum(dead_letters), 0)::bigint AS dead_letters,
           coalesce(sum(flow.rate(rate, rate_at)) FILTER (WHERE output = '' AND kind = 'message'), 0)
               AS rate_in,
           coalesce(sum(flow.rate(rate, rate_at)) FILTER (WHERE output <> ''), 0) AS rate_out
    FROM flow.tally WHERE part = t.id
) n ON true
LEFT JOIN LATERAL (
    SELECT count(*)::int AS partitions,
           coalesce(sum(held), 0)::bigint AS held,
           coalesce(min(watermark), '-infinity') AS watermark,
           coalesce(sum(epoch), 0)::bigint AS epochs,
           coalesce(sum(read_time), 0) * interval '1 us' AS read_time,
           coalesce(sum(process_time), 0) * interval '1 us' AS process_time,
           coalesce(sum(write_time), 0) * interval '1 us' AS write_time,
           coalesce(sum(commit_time), 0) * interval '1 us' AS commit_time,
           coalesce(sum(cache_lookups), 0)::bigint AS cache_lookups,
           coalesce(sum(cache_misses), 0)::bigint AS cache_misses
    FROM flow.job WHERE part = t.id
) j ON true
LEFT JOIN LATERAL (
    SELECT coalesce(sum(b.messages), 0)::bigint AS unread, min(b.oldest) AS oldest
    FROM (SELECT log, min(position) AS read_to FROM flow.cursor WHERE part = t.id GROUP BY log) r,
         flow.quick_backlog(r.log, r.read_to) b
) i ON true;

CREATE VIEW flow.hot_keys WITH (security_barrier) AS
SELECT p.name AS pipeline, t.name AS computation, k.partition, CASE WHEN p.is_managed THEN k.key END AS key,
       round(k.share::numeric, 2) AS share, k.sampled_at
FROM flow.visible p JOIN flow.part t ON t.pipeline = p.id JOIN flow.hot_key k ON k.part = t.id;

CREATE VIEW flow.timers WITH (security_barrier) AS
SELECT p.name AS pipeline, t.plan ->> 'computation' AS computation, t.plan ->> 'name' AS stream, s.*
FROM flow.visible p
JOIN flow.part t ON t.pipeline = p.id AND t.kind = 'timers' AND t.plan ?| '{on_timer, layout, companion}',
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
    flow.streams, flow.timers, flow.lineage, flow.errors, flow.backfills, flow.hot_keys, flow.offsets,
    flow.outboxes TO PUBLIC;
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
