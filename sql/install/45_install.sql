-- From plans to the rows, tables and triggers that run them.
--
-- Callers hold flow.lock_pipeline(), so no epoch is running.

CREATE FUNCTION flow.input_keys(plan jsonb) RETURNS TABLE (stream text, group_by jsonb) IMMUTABLE
BEGIN ATOMIC
    SELECT i ->> 'stream', i -> 'group_by' FROM jsonb_array_elements(plan -> 'inputs') i;
END;

-- A change by which jobs would misread where they are, or strand what they have not read; or NULL.
CREATE FUNCTION flow.reshaping(old jsonb, new jsonb) RETURNS text IMMUTABLE
    RETURN CASE
        WHEN old ? 'inputs' IS NOT true THEN NULL
        WHEN flow.pick(old, 'state') <> flow.pick(new, 'state') THEN 'get a new state table'
        WHEN flow.pick(old, 'in_order') <> flow.pick(new, 'in_order') THEN 'change in_order'
        WHEN EXISTS (SELECT stream FROM flow.input_keys(old) EXCEPT SELECT stream FROM flow.input_keys(new))
            THEN 'lose an input'
        WHEN flow.pick(old, 'key', 'spread') <> flow.pick(new, 'key', 'spread')
             OR EXISTS (SELECT * FROM flow.input_keys(old) EXCEPT SELECT * FROM flow.input_keys(new))
            THEN 'get a new key'
        WHEN flow.pick(old, 'host') <> flow.pick(new, 'host')
            THEN 'begin or cease to run in the jobs of ' || coalesce(new -> 'host', old -> 'host')::text END;

CREATE FUNCTION flow.way_of_reading(source jsonb) RETURNS jsonb IMMUTABLE
    RETURN flow.pick(source, 'query', 'finite', 'captured', 'changes', 'timed_by_handler')
           || flow.pick(source -> 'connector', 'name', 'fixed');

CREATE FUNCTION flow.is_another_source(old flow.part, new jsonb) RETURNS boolean STABLE
    RETURN (coalesce(flow.trigger_table(old), to_regclass(old.plan ->> 'table')), flow.way_of_reading(old.plan))
           IS DISTINCT FROM (to_regclass(new ->> 'table'), flow.way_of_reading(new));

CREATE FUNCTION flow.has_backlog(job_part int) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM flow.cursor c JOIN flow.log l ON l.id = c.log
                   WHERE c.part = job_part AND c.position < l.position
                     AND (flow.backlog(l.id, c.position)).messages
                         > (flow.backlog(l.id, l.position)).messages)
       AND EXISTS (SELECT FROM flow.cursor WHERE part = job_part AND position > 0);
END $$;

CREATE FUNCTION flow.is_at_rest(p flow.pipeline_status) RETURNS boolean IMMUTABLE
    RETURN p.state IN ('unknown', 'stopped', 'completed');

-- A problem, with the hint that mends it.
CREATE FUNCTION flow.needs_stop(problem text) RETURNS text[] IMMUTABLE
    RETURN ARRAY[problem, 'Call flow.stop_pipeline(), and wait for it to be stopped.'];

-- Why a job cannot get a new plan, and a hint; or NULL.
CREATE FUNCTION flow.job_change_problem(p flow.pipeline_status, old flow.part, new jsonb) RETURNS text[]
    RETURN CASE
        WHEN flow.reshaping(old.plan, new) IS NULL THEN NULL
        WHEN NOT flow.is_at_rest(p) THEN
            flow.needs_stop(format('cannot %s while the pipeline is %s', flow.reshaping(old.plan, new),
                                   p.state))
        WHEN flow.has_backlog(old.id)
            THEN ARRAY['has a backlog', 'Start the pipeline and stop it, so that it drains.']
        WHEN EXISTS (SELECT FROM flow.job WHERE part = old.id AND held > 0)
             AND (new -> 'in_order' IS DISTINCT FROM 'true'
                  OR EXISTS (SELECT stream FROM flow.input_keys(old.plan)
                             EXCEPT SELECT stream FROM flow.input_keys(new))) THEN
            ARRAY['holds messages that wait for the watermark',
                  'Release them with flow.advance_watermark() first.'] END;

-- Refuses a change that would strand or misread stored data.  "new" is NULL if the part has gone
-- from the spec other than by flow.remove(), which says that its data may go too.
CREATE FUNCTION flow.check_change(p flow.pipeline_status, old flow.part, new jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    what text := format('%s "%s"', CASE WHEN old.plan ? 'window' THEN 'window' ELSE old.kind END, old.name);
    start_over text := 'Call flow.reset_pipeline() first, or give the new part another name.';
    problem text[];
BEGIN
    IF old.plan ? 'connector' AND old.plan -> 'connector' -> 'name' IS DISTINCT FROM new -> 'connector' -> 'name'
       AND (new IS NOT NULL OR NOT flow.is_at_rest(p)) AND EXISTS (SELECT FROM flow.outbox WHERE part = old.id) THEN
        problem := ARRAY['has unsent messages', 'Let it send them. To give them up, pause the pipeline and '
                                                'take the sink out with flow.remove().'];
    ELSIF new IS NULL AND (old.kind = 'source' OR old.plan ? 'inputs') THEN
        problem := CASE WHEN NOT flow.is_at_rest(p) AND NOT old.plan ? 'host'
                        THEN flow.needs_stop('cannot be removed now') END;
    ELSIF old.kind = 'source' AND flow.is_another_source(old, new) THEN
        problem := CASE
            WHEN old.plan ? 'connector' AND NOT EXISTS (SELECT FROM flow.feed_offset WHERE log = old.id) THEN NULL
            WHEN (SELECT opened FROM flow.log WHERE id = old.id) THEN
                ARRAY['has been read, so what it reads, and how, are fixed', start_over]
            WHEN flow.has_unread_rows(old.id) THEN
                ARRAY['has unread rows', 'Take it out with flow.remove() to give them up.'] END;
    ELSIF old.kind = 'stream' AND old.plan -> 'row_type' <> new -> 'row_type' THEN
        problem := CASE WHEN NOT flow.is_at_rest(p) OR flow.has_unread_rows(old.id)
                        THEN flow.needs_stop('cannot get a new row type while it may have unread rows') END;
    ELSIF old.plan ? 'source' THEN
        what := format('source "%s"', old.plan ->> 'source');
        problem := CASE WHEN old.plan -> 'key' <> new -> 'key' AND flow.has_timers(old.id)
                        THEN ARRAY['remembers keys, so its dedup_by is fixed',
                                   'To give them up, run it once without dedup_by.'] END;
    ELSIF old.plan ? 'layout' AND p.spec -> 'computations' ? (old.plan ->> 'computation') THEN
        what := format('window "%s"', old.plan ->> 'computation');
        problem := CASE WHEN NOT flow.has_same_panes(old, new) AND flow.has_timers(old.id)
                        THEN ARRAY['has open windows, so its input, key, lengths and aggregates are fixed',
                                   start_over] END;
    ELSIF old.kind = 'timers' AND p.spec -> 'computations' ? (old.plan ->> 'computation')
          AND (new IS NOT NULL OR old.plan ?| '{on_timer, companion}') THEN
        what := format('computation "%s"', old.plan ->> 'computation');
        problem := CASE
            WHEN flow.pick(old.plan, 'key', 'clock') = flow.pick(new, 'key', 'clock')
                 OR NOT flow.has_timers(old.id) THEN NULL
            WHEN new IS NOT NULL
                THEN ARRAY['has pending timers, so its key and its clock are fixed', start_over]
            ELSE ARRAY[format('would lose the pending timers of stream %s', old.plan -> 'name'),
                       CASE WHEN old.plan ->> 'name' = 'timers' THEN start_over
                            ELSE format('Give them up with flow.remove(%L, %L).', p.name,
                                        concat(old.plan ->> 'computation', '/',
                                               old.plan ->> 'name')) END] END;
    ELSIF new IS NOT NULL THEN
        problem := flow.job_change_problem(p, old, new);
    END IF;

    IF problem IS NOT NULL THEN
        PERFORM flow.fail(format('%s of pipeline "%s" %s', what, p.name, problem[1]),
                          problem[2], 'object_in_use');
    END IF;
END $$;

CREATE FUNCTION flow.find_part(pipeline_id int, part_kind text, part_name text) RETURNS flow.part
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT t FROM flow.part t WHERE pipeline = pipeline_id AND kind = part_kind AND name = part_name);
END $$;

CREATE FUNCTION flow.store_part(pipeline_id int, part_kind text, part_name text, new jsonb) RETURNS flow.part
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE flow.part SET plan = new
    WHERE pipeline = pipeline_id AND kind = part_kind AND name = part_name AND plan <> new;
    INSERT INTO flow.part (pipeline, kind, name, plan)
    SELECT pipeline_id, part_kind, part_name, new
    WHERE flow.find_part(pipeline_id, part_kind, part_name) IS NULL;
    RETURN flow.find_part(pipeline_id, part_kind, part_name);
END $$;

-- A stream's log is open from the start: it has no backfill to wait for.
CREATE FUNCTION flow.install_log(p flow.pipeline_status, part flow.part) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO flow.log (id, pipeline, opened) VALUES (part.id, p.id, part.kind = 'stream')
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM flow.create_log(part.id);
    END IF;
    PERFORM flow.let_read(part, p.owner);
    PERFORM flow.update_log(part.id, (part.plan ->> 'row_type')::regtype);
END $$;

-- Gives a source its log.  With "capture", its table gets the trigger too.
CREATE FUNCTION flow.install_source(p flow.pipeline_status, source_name text, new jsonb, capture boolean)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    source flow.part := flow.find_part(p.id, 'source', source_name);
    source_table regclass := to_regclass(new ->> 'table');
BEGIN
    IF source.id IS NOT NULL AND flow.is_another_source(source, new) THEN
        PERFORM flow.drop_part(source);
    END IF;
    source := flow.store_part(p.id, 'source', source_name, new);

    -- The trigger first: its lock keeps the table's columns as they are.
    capture := capture AND (new -> 'captured')::boolean;
    IF capture AND NOT EXISTS (SELECT FROM flow.log WHERE id = source.id AND relation IS NOT NULL) THEN
        PERFORM flow.add_trigger(source, source_table);
    END IF;
    PERFORM flow.install_log(p, source);
    IF capture THEN
        UPDATE flow.log SET relation = source_table WHERE id = source.id AND relation IS NULL;
        PERFORM flow.check_trigger(source, source_table);
    END IF;
    RETURN source.id;
END $$;

CREATE FUNCTION flow.install_timers(p flow.pipeline_status, timers_name text, new jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    timers flow.part := flow.find_part(p.id, 'timers', timers_name);
BEGIN
    IF timers.id IS NOT NULL AND NOT flow.has_same_tables(timers, new) THEN
        PERFORM flow.drop_part(timers);
    END IF;
    timers := flow.store_part(p.id, 'timers', timers_name, new);
    IF to_regclass(flow.timers_name(timers.id)) IS NULL THEN
        PERFORM flow.create_timers(timers.id, new -> 'key');
        PERFORM flow.create_panes(timers) WHERE new ? 'layout';
    END IF;
    PERFORM flow.let_read(timers, p.owner);
    PERFORM flow.adopt_timers(timers.id);
END $$;

CREATE FUNCTION flow.install_jobs(old flow.part, job flow.part) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    logs int[] := ARRAY(
        SELECT t.id FROM jsonb_array_elements(job.plan -> 'inputs') i,
             flow.find_part(job.pipeline, CASE i -> 'is_source' WHEN 'true' THEN 'source' ELSE 'stream' END,
                            i ->> 'stream') t);
    has_new_key boolean := flow.reshaping(old.plan, job.plan) IS NOT NULL;
BEGIN
    DELETE FROM flow.cursor c WHERE c.part = job.id AND c.log <> ALL (logs);
    DELETE FROM flow.head_start h WHERE h.part = job.id AND h.log <> ALL (logs);
    IF has_new_key
       OR (SELECT count(*) FROM flow.job j WHERE j.part = job.id) <> (job.plan -> 'partitions')::int THEN
        PERFORM flow.repartition(job.id, (job.plan -> 'partitions')::int, has_new_key);
    END IF;

    WITH joined AS MATERIALIZED (
        SELECT l, flow.join_log(l) AS start FROM unnest(logs) l
        WHERE NOT EXISTS (SELECT FROM flow.cursor c WHERE c.part = job.id AND c.log = l))
    INSERT INTO flow.cursor (part, partition, log, position, replay_from)
    SELECT job.id, j.partition, l, start, start FROM joined, flow.job j WHERE j.part = job.id;
    IF FOUND THEN
        UPDATE flow.job j SET done = false WHERE j.part = job.id;
    END IF;

    INSERT INTO flow.feeds
    SELECT (flow.find_part(job.pipeline, 'source', origin)).id, job.id, (job.plan -> 'delay')::bigint
    FROM jsonb_array_elements_text(job.plan -> 'origins') origin;
END $$;

-- A computation or a sink.  It has jobs if it reads logs itself.
CREATE FUNCTION flow.install_reader(p flow.pipeline_status, reader_kind text, reader_name text, new jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old flow.part := flow.find_part(p.id, reader_kind, reader_name);
    reader flow.part := flow.store_part(p.id, reader_kind, reader_name, new);
    state regclass := to_regclass(new ->> 'state');
BEGIN
    DELETE FROM flow.feeds WHERE part = reader.id;
    IF new ? 'inputs' AND NOT new ? 'host' THEN
        PERFORM flow.install_jobs(old, reader);
    ELSE
        PERFORM flow.drop_jobs(reader.id);
    END IF;

    IF flow.trigger_table(reader) IS DISTINCT FROM state THEN
        PERFORM flow.drop_trigger(reader);
        PERFORM flow.add_trigger(reader, state) WHERE state IS NOT NULL;
    END IF;
    PERFORM flow.check_trigger(reader, state) WHERE state IS NOT NULL;
END $$;

-- The columns that are a reader's key as they stand; or NULL.  Producers hash them, so they must be
-- of built-in types.  Not even of an enum, whose hash changes with its label.
CREATE FUNCTION flow.plain_key(reader jsonb, input jsonb) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN bool_and(coalesce(
                            (c.type, c.typmod) = ((k ->> 'type')::regtype, (k -> 'typmod')::int)
                            AND flow.base_type(c.type)::oid < 16384 AND o.collisdeterministic IS NOT false, false))
                        THEN array_agg(g.name ORDER BY g.place) END
            FROM jsonb_array_elements_text(input -> 'group_by') WITH ORDINALITY g (name, place)
            JOIN jsonb_array_elements(reader -> 'key') WITH ORDINALITY e (k, place) USING (place)
            LEFT JOIN flow.columns(flow.relation_of((input ->> 'row_type')::regtype)) c USING (name)
            LEFT JOIN pg_collation o ON o.oid = (k ->> 'collation')::regcollation);
END $$;

-- Slices a log by the key of the reader with the most partitions, where that saves more than it costs.
CREATE FUNCTION flow.choose_slicing(log_id int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old flow.slicing := (SELECT s FROM flow.slicing s WHERE log = log_id);
    best record;
BEGIN
    SELECT columns, max((r.plan -> 'partitions')::int) AS partitions, array_agg(r.id ORDER BY r.id) AS readers
    INTO best
    FROM flow.part l
    JOIN flow.part r ON r.id IN (SELECT part FROM flow.cursor WHERE log = log_id AND partition = 1),
    jsonb_array_elements(r.plan -> 'inputs') i, flow.plain_key(r.plan, i) columns
    WHERE l.id = log_id AND i ->> 'stream' = l.name AND columns IS NOT NULL
    GROUP BY columns HAVING max((r.plan -> 'partitions')::int) > 2
    ORDER BY 2 DESC, 3 LIMIT 1;

    IF (old.columns, old.partitions, old.readers)
       IS DISTINCT FROM (best.columns, best.partitions, best.readers) THEN
        DELETE FROM flow.slicing WHERE log = log_id AND columns IS DISTINCT FROM best.columns;
        INSERT INTO flow.slicing (log, partitions, columns, readers)
        SELECT log_id, best.partitions, best.columns, best.readers WHERE best.columns IS NOT NULL
        ON CONFLICT (log) DO UPDATE SET (partitions, readers) = (best.partitions, best.readers);
        PERFORM flow.invalidate(flow.log_name(log_id));
    END IF;
END $$;

-- flow's own DDL is not checked.  Call this before it, and flow.watch_ddl() after.
CREATE FUNCTION flow.unwatch_ddl(pipeline int) RETURNS void
BEGIN ATOMIC
    DELETE FROM flow.uses u WHERE u.pipeline = unwatch_ddl.pipeline;
END;

CREATE FUNCTION flow.watch_ddl(pipeline int) RETURNS void
BEGIN ATOMIC
    INSERT INTO flow.uses
    SELECT DISTINCT r.relation, p.pipeline
    FROM flow.part p,
         LATERAL (SELECT to_regclass(p.plan ->> 'table')
                  UNION ALL SELECT to_regclass(p.plan ->> 'state')
                  UNION ALL SELECT flow.relation_of(to_regtype(name #>> '{}'))
                  FROM unnest('{$.row_type, $.outputs[*].row_type}'::jsonpath[]) path,
                       jsonb_path_query(p.plan, path) name) r (relation)
    WHERE p.pipeline = watch_ddl.pipeline AND r.relation IS NOT NULL
    ON CONFLICT DO NOTHING;
END;

-- Checks the whole spec, and makes all that it needs.
CREATE FUNCTION flow.install(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    parts flow.part[];
    new flow.part;
BEGIN
    p.spec := flow.expand(p.spec);
    PERFORM flow.unwatch_ddl(p.id);
    PERFORM flow.mark_owner(p.id, p.owner), flow.follow_encoding(p);
    PERFORM flow.create_query_types(p), flow.update_window_types(p);
    parts := ARRAY(SELECT (NULL, p.id, c.name, c.kind, c.plan)::flow.part FROM flow.compile(p) c);

    -- All checks before any change, which could look like a backlog to them.
    PERFORM flow.check_change(p, t, c.plan)
    FROM flow.part t LEFT JOIN unnest(parts) c USING (kind, name) WHERE t.pipeline = p.id;
    PERFORM flow.drop_part(t) FROM flow.part t
    WHERE t.pipeline = p.id AND (t.kind, t.name) NOT IN (SELECT kind, name FROM unnest(parts));

    FOREACH new IN ARRAY parts LOOP
        CASE new.kind
        WHEN 'throttler' THEN PERFORM flow.store_part(p.id, new.kind, new.name, new.plan);
        WHEN 'source' THEN PERFORM flow.install_source(p, new.name, new.plan, true);
        WHEN 'stream' THEN PERFORM flow.install_log(p, flow.store_part(p.id, new.kind, new.name, new.plan));
        WHEN 'timers' THEN PERFORM flow.install_timers(p, new.name, new.plan);
        ELSE PERFORM flow.install_reader(p, new.kind, new.name, new.plan);
        END CASE;
    END LOOP;

    PERFORM flow.install_endpoint(t) FROM flow.part t WHERE pipeline = p.id;
    PERFORM flow.choose_slicing(id) FROM flow.log WHERE pipeline = p.id;
    PERFORM flow.reset_lanes(p.id), flow.begin_redrive(p.id), flow.drop_window_types(p);
    PERFORM flow.watch_ddl(p.id);
    UPDATE flow.pipeline SET installed = installed + 1 WHERE id = p.id;
END $$;

-- Such a stream may be meant, but more often a sink was forgotten.
CREATE FUNCTION flow.warn_of_unread(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    stream text;
BEGIN
    FOR stream IN
        SELECT name FROM flow.log_status WHERE pipeline = p.id AND NOT has_readers
        UNION ALL
        SELECT o ->> 'stream' FROM flow.part t, jsonb_array_elements(t.plan -> 'outputs') o
        WHERE t.pipeline = p.id AND NOT o ? 'sinks' AND o -> 'logged' = 'false' AND o -> 'fused' = '[]'
    LOOP
        RAISE WARNING 'nothing reads stream "%" of pipeline "%"', stream, p.name
            USING HINT = 'Write it to a table with flow.add_sink().';
    END LOOP;
END $$;
