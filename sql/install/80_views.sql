-- Looking at pipelines: docs/reference.md describes these.
--
-- A view reads flow's tables with its owner's rights.  The functions here read
-- logs and timers with the reader's, which a pipeline's owner has been granted.

CREATE VIEW flow.visible WITH (security_barrier) AS
SELECT id, name, owner, spec, workers, state FROM flow.pipeline_status WHERE pg_has_role(owner, 'USAGE');

-- The rows in a source's inbox and in its log from a position on, and when the first arrived.
CREATE FUNCTION flow.backlog(source int, read_to bigint, OUT messages bigint, OUT oldest timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- An inbox position is a negated time, in microseconds from 2000.
    EXECUTE format($sql$
        SELECT coalesce(sum(CASE WHEN "#position" < 0 THEN "#rows"
                                 ELSE least("#rows", "#position" + "#rows" - $1) END), 0),
               min(CASE WHEN "#position" < 0 THEN timestamptz '2000-01-01Z' - "#position" * interval '1 us'
                        ELSE "#arrival" END)
        FROM flow.log_%s WHERE "#rows" > 0 AND ("#position" < 0 OR "#position" + "#rows" > $1)$sql$, source)
    INTO messages, oldest USING read_to;
EXCEPTION WHEN undefined_table THEN
    messages := 0;  -- dropped since the query began
END $$;

CREATE FUNCTION flow.stored_timers(part int, key_columns jsonb)
RETURNS TABLE (key jsonb, trigger_time timestamptz, event_time timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE format(
        'SELECT jsonb_build_object(%s), t.at, coalesce(t.event_time, t.at) '
        'FROM flow.timers_%s, unnest(trigger_times, event_times) t (at, event_time)',
        (SELECT string_agg(format('%L, key_%s', k ->> 'name', place), ', ')
         FROM jsonb_array_elements(key_columns) WITH ORDINALITY e (k, place)), part);
EXCEPTION WHEN undefined_table THEN
    RETURN;
END $$;

-- jsonb_each() is taken to give 100 rows, which would make the planner compile a view's query.
CREATE FUNCTION flow.computations_of(pipeline_spec jsonb) RETURNS TABLE (name text, spec jsonb)
LANGUAGE plpgsql IMMUTABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM jsonb_each(pipeline_spec -> 'computations');
END $$;

CREATE VIEW flow.errors WITH (security_barrier) AS
SELECT p.name AS pipeline, t.name AS computation, CASE WHEN f.part > 0 THEN f.partition END AS partition,
       f.at, f.sqlstate, f.error, f.detail, f.hint, f.context, f.attempts, f.message
FROM flow.visible p JOIN flow.failure f ON f.pipeline = p.id LEFT JOIN flow.part t ON t.id = f.part;

CREATE VIEW flow.sources WITH (security_barrier) AS
SELECT p.name AS pipeline, s.name AS source, s.messages, s.future_messages, s.watermark,
       b.messages AS backlog, coalesce(greatest(statement_timestamp() - b.oldest, '0'), '0') AS lag, s.ended
FROM flow.visible p JOIN flow.source_status s ON s.pipeline = p.id,
     flow.backlog(s.id, CASE WHEN s.has_readers THEN s.read_to ELSE 0 END) b;

CREATE VIEW flow.pipelines WITH (security_barrier) AS
SELECT p.name AS pipeline, p.state, p.owner, p.workers,
       ((SELECT coalesce(sum(s.backlog), 0) FROM flow.sources s WHERE s.pipeline = p.name)
        + (SELECT coalesce(sum(j.held), 0) FROM flow.part t JOIN flow.job j ON j.part = t.id
           WHERE t.pipeline = p.id))::bigint AS backlog,
       (SELECT coalesce(max(s.lag), '0') FROM flow.sources s WHERE s.pipeline = p.name) AS lag,
       (SELECT f.error FROM flow.failure f WHERE f.pipeline = p.id ORDER BY f.at DESC LIMIT 1) AS last_error
FROM flow.visible p;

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
SELECT p.name AS pipeline, c.name AS computation, 'transform'::text AS mode,
       coalesce(nullif(j.partitions, 0), (c.spec -> 'partitions')::int) AS partitions,
       j.messages_in, j.messages_out, j.late_messages, 0::bigint AS skipped, j.dead_letters,
       j.timers_fired, j.watermark, i.unread + j.held AS backlog,
       CASE WHEN p.state = 'completed' OR j.done THEN NULL
            WHEN p.state NOT IN ('working', 'draining') THEN 'the pipeline to be started'
            WHEN flow.worker_pid(p.owner, p.id, p.workers, 0) IS NULL THEN 'a worker'
            WHEN EXISTS (SELECT FROM flow.failure f WHERE f.pipeline = p.id AND f.part IN (t.id, -p.id))
                THEN 'a retry: see flow.errors'
            WHEN i.opening IS NOT NULL THEN format('the backfill of "%s"', i.opening)
            WHEN i.unread > 0 THEN NULL
            WHEN j.await_event < 'infinity'
                THEN format('the watermark of "%s" to reach %s', i.slowest, j.await_event)
            WHEN j.await_clock < 'infinity' THEN format('the clock to reach %s', j.await_clock)
            ELSE 'messages' END AS waiting_for
FROM flow.visible p
CROSS JOIN flow.computations_of(p.spec) c
LEFT JOIN flow.part t ON t.pipeline = p.id AND t.name = c.name,
LATERAL (
    SELECT count(*)::int AS partitions,
           coalesce(sum(messages_in), 0)::bigint AS messages_in,
           coalesce(sum(messages_out), 0)::bigint AS messages_out,
           coalesce(sum(late_messages), 0)::bigint AS late_messages,
           coalesce(sum(dead_letters), 0)::bigint AS dead_letters,
           coalesce(sum(timers_fired), 0)::bigint AS timers_fired,
           coalesce(sum(held), 0)::bigint AS held,
           coalesce(min(watermark), '-infinity') AS watermark,
           min(await_event) AS await_event, min(await_clock) AS await_clock, bool_and(done) AS done
    FROM flow.job WHERE part = t.id
) j,
LATERAL (
    SELECT coalesce(sum((flow.backlog(s.id, r.read_to)).messages), 0)::bigint AS unread,
           min(s.name) FILTER (WHERE NOT s.opened) AS opening,
           (array_agg(s.name ORDER BY s.idle, s.watermark))[1] AS slowest
    FROM (SELECT source, min(position) AS read_to FROM flow.cursor WHERE part = t.id GROUP BY source) r
    JOIN flow.source_status s ON s.id = r.source
) i;

CREATE VIEW flow.timers WITH (security_barrier) AS
SELECT p.name AS pipeline, t.name AS computation, 'timers'::text AS stream, s.*
FROM flow.visible p JOIN flow.part t ON t.pipeline = p.id AND t.plan ? 'on_timer',
     flow.stored_timers(t.id, t.plan -> 'key') s;

-- One table and no join, so that rows can be deleted through it.
CREATE VIEW flow.dead_letters WITH (security_barrier) AS
SELECT (SELECT p.name FROM flow.visible p WHERE p.id = d.pipeline) AS pipeline,
       d.id, d.computation, d.stream, d.key, d.message, d.event_time, d.error, d.failed_at
FROM flow.dead_letter d WHERE d.pipeline IN (SELECT id FROM flow.visible);

GRANT SELECT ON flow.visible, flow.pipelines, flow.sources, flow.computations, flow.partitions,
    flow.timers, flow.errors TO PUBLIC;
GRANT SELECT, DELETE ON flow.dead_letters TO PUBLIC;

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
    SELECT flow.pipeline_state(p);
    SELECT spec FROM flow.visible WHERE name = p;
END;
