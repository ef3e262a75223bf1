-- From plans to the rows, tables and triggers that run them.
--
-- Callers hold flow.lock_pipeline(), so no epoch is running.

-- What a job's stored data depends on.
CREATE FUNCTION flow.job_shape(plan jsonb) RETURNS jsonb IMMUTABLE
    RETURN jsonb_build_array(plan -> 'key', plan -> 'state', plan -> 'partitions', plan -> 'in_order',
                             plan -> 'spread');

CREATE FUNCTION flow.input_keys(plan jsonb) RETURNS TABLE (stream text, group_by jsonb) IMMUTABLE
BEGIN ATOMIC
    SELECT i ->> 'stream', i -> 'group_by' FROM jsonb_array_elements(plan -> 'inputs') i;
END;

-- Does the new plan deal keys to partitions in another way, or drop an input?
CREATE FUNCTION flow.is_reshaped(old jsonb, new jsonb) RETURNS boolean IMMUTABLE
    RETURN flow.job_shape(old) <> flow.job_shape(new)
           OR EXISTS (SELECT * FROM flow.input_keys(old) EXCEPT SELECT * FROM flow.input_keys(new));

CREATE FUNCTION flow.is_another_source(old flow.part, new jsonb) RETURNS boolean STABLE
    RETURN new IS NULL
           OR (coalesce(flow.trigger_table(old), to_regclass(old.plan ->> 'table')),
               old.plan -> 'query', old.plan -> 'finite')
              IS DISTINCT FROM (to_regclass(new ->> 'table'), new -> 'query', new -> 'finite');

-- Refuses a change that would strand or misread stored data.  "new" is NULL for a removal.
CREATE FUNCTION flow.check_change(p flow.pipeline_status, old flow.part, new jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    what text := format('%s "%s" of pipeline "%s"', old.kind, old.name, p.name);
    at_rest boolean := p.state IN ('unknown', 'stopped', 'completed');
    stop_first text := 'Call flow.stop_pipeline(), and wait for it to be stopped.';
    start_over text := 'Call flow.reset_pipeline() first, or give the new part another name.';
    problem text[];
BEGIN
    IF old.kind = 'source' THEN
        problem := CASE
            WHEN NOT flow.is_another_source(old, new) THEN NULL
            WHEN new IS NULL THEN CASE WHEN NOT at_rest THEN ARRAY['cannot be removed now', stop_first] END
            WHEN (SELECT opened FROM flow.source WHERE id = old.id) THEN
                ARRAY['has been read, so its table, query and "finite" are fixed', start_over]
            WHEN flow.has_unread_rows(old.id) THEN
                ARRAY['has unread rows', 'Take it out with flow.remove() to give them up.'] END;
    ELSIF new IS NULL THEN
        problem := CASE WHEN NOT at_rest THEN ARRAY['cannot be removed now', stop_first] END;
    ELSIF (old.plan -> 'key', old.plan -> 'timers') IS DISTINCT FROM (new -> 'key', new -> 'timers')
          AND flow.has_timers(old.id) THEN
        problem := ARRAY['has pending timers, so its key and its clock are fixed', start_over];
    ELSIF flow.is_reshaped(old.plan, new) THEN
        problem := CASE
            WHEN NOT at_rest THEN
                ARRAY['cannot get a new key, state table, order or number of partitions, or lose an '
                      'input, while the pipeline is ' || p.state, stop_first]
            WHEN EXISTS (SELECT FROM flow.cursor c JOIN flow.source s ON s.id = c.source
                         WHERE c.part = old.id AND c.position < s.position)
                 AND EXISTS (SELECT FROM flow.cursor WHERE part = old.id AND position > 0) THEN
                ARRAY['has a backlog', 'Start the pipeline and stop it, so that it drains.']
            WHEN EXISTS (SELECT FROM flow.job WHERE part = old.id AND held > 0)
                 AND (NOT (new -> 'in_order')::boolean
                      OR EXISTS (SELECT stream FROM flow.input_keys(old.plan)
                                 EXCEPT SELECT stream FROM flow.input_keys(new))) THEN
                ARRAY['holds messages that wait for the watermark',
                      'Release them with flow.advance_watermark() first.'] END;
    END IF;

    IF problem IS NOT NULL THEN
        PERFORM flow.fail(what || ' ' || problem[1], problem[2], 'object_in_use');
    END IF;
END $$;

-- Gives a source its log.  With "capture", its table gets the trigger too.
CREATE FUNCTION flow.install_source(p flow.pipeline_status, source_name text, new jsonb, capture boolean)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    part flow.part;
    source_table regclass := to_regclass(new ->> 'table');
BEGIN
    SELECT * INTO part FROM flow.part WHERE pipeline = p.id AND name = source_name;
    IF FOUND THEN
        PERFORM flow.check_change(p, part, new);
        IF flow.is_another_source(part, new) OR (part.plan -> 'row_type' <> new -> 'row_type' AND new ? 'query'
               AND NOT (SELECT opened FROM flow.source WHERE id = part.id)) THEN
            PERFORM flow.drop_part(part);
        END IF;
    END IF;

    INSERT INTO flow.part (pipeline, name, kind, plan) VALUES (p.id, source_name, 'source', new)
    ON CONFLICT (pipeline, name) DO UPDATE SET plan = excluded.plan
    RETURNING * INTO part;
    INSERT INTO flow.source (id, pipeline) VALUES (part.id, p.id) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM flow.create_log(part.id, p.owner);
    END IF;

    -- The trigger first: its lock keeps the table's columns as they are.
    IF capture AND NOT (new -> 'finite')::boolean THEN
        UPDATE flow.source SET relation = source_table WHERE id = part.id AND relation IS NULL;
        IF FOUND THEN
            PERFORM flow.add_trigger(part, source_table);
        END IF;
        PERFORM flow.check_trigger(part, source_table);
    END IF;
    PERFORM flow.update_log(part.id, (new ->> 'row_type')::regtype);
    RETURN part.id;
END $$;

-- Where a new reader starts: at the beginning if nothing has been read, else at the end.
-- There it needs a chunk to learn the source's time from.
CREATE FUNCTION flow.join_log(source int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    s flow.source_status;
    is_whole boolean;
BEGIN
    SELECT * INTO s FROM flow.source_status WHERE id = source;
    EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE "#position" = 0)', flow.log_name(source))
        INTO is_whole;
    IF s.position = 0 OR (is_whole AND (s.read_to = 0 OR NOT s.has_readers)) THEN
        RETURN 0;
    END IF;
    RETURN flow.append_mark(source);
END $$;

-- Appends a chunk with no rows to a log, and returns its position.
CREATE FUNCTION flow.append_mark(source int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    s flow.source_status;
BEGIN
    SELECT * INTO s FROM flow.source_status WHERE id = source;
    EXECUTE format('INSERT INTO %s ("#position", "#rows", "#arrival", "#greatest", "#lag", "#watermark", '
                   '"#idle", "#ended") VALUES ($1, 0, $2, $3, $4, $5, $6, $7)', flow.log_name(source))
        USING s.position, s.arrival, s.greatest, coalesce((s.plan -> 'lag')::bigint, 0), s.watermark,
              s.idle, s.ended;
    UPDATE flow.source SET position = s.position + 1 WHERE id = s.id;
    RETURN s.position;
END $$;

-- Replaces a part's jobs, which have drained, by those of a new plan.
CREATE FUNCTION flow.reshape_jobs(job_part int, partitions int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    was record;
    cursors flow.cursor[];
BEGIN
    SELECT coalesce(min(watermark), '-infinity') AS watermark, sum(held) > 0 AS has_held,
           sum(messages_in) AS messages_in, sum(messages_out) AS messages_out,
           sum(late_messages) AS late_messages, sum(timers_fired) AS timers_fired,
           sum(dead_letters) AS dead_letters
    INTO was FROM flow.job WHERE part = job_part;

    -- All held rows before the watermark have been released, and none from it on.
    SELECT array_agg((job_part, 0, source, position, replay_from, false, was.watermark, -1)::flow.cursor)
    INTO cursors
    FROM (SELECT source, min(position) AS position, min(replay_from) AS replay_from
          FROM flow.cursor WHERE part = job_part GROUP BY source) c;

    DELETE FROM flow.failure WHERE part = job_part;
    DELETE FROM flow.job WHERE part = job_part;
    INSERT INTO flow.job (part, partition, lower_key, upper_key, watermark)
    SELECT job_part, i, (i::bigint << 32) / partitions, ((i + 1)::bigint << 32) / partitions, was.watermark
    FROM generate_series(0, partitions - 1) i;
    UPDATE flow.job
    SET (messages_in, messages_out, late_messages, timers_fired, dead_letters)
      = (was.messages_in, was.messages_out, was.late_messages, was.timers_fired, was.dead_letters)
    WHERE part = job_part AND partition = 0 AND was.messages_in IS NOT NULL;

    -- With nothing held, start after the last chunk, whose rows a new order would take for held.
    WITH moved AS MATERIALIZED (
        SELECT c.*, CASE WHEN c.position > 0 AND NOT was.has_held THEN flow.append_mark(c.source) END AS mark
        FROM unnest(cursors) c)
    INSERT INTO flow.cursor
    SELECT job_part, i, source, coalesce(mark, position), coalesce(mark, replay_from), false,
           CASE WHEN was.has_held THEN released_time ELSE '-infinity' END, -1
    FROM moved, generate_series(0, partitions - 1) i;
END $$;

CREATE FUNCTION flow.install_job(p flow.pipeline_status, job_kind text, job_name text, new jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old flow.part;
    job flow.part;
    sources int[];
    state regclass := to_regclass(new ->> 'state');
BEGIN
    SELECT jsonb_set(new, '{inputs}', jsonb_agg(i || jsonb_build_object('source', s.id) ORDER BY place)),
           array_agg(s.id)
    INTO new, sources
    FROM jsonb_array_elements(new -> 'inputs') WITH ORDINALITY e (i, place)
    JOIN flow.part s ON s.pipeline = p.id AND s.name = i ->> 'stream';

    SELECT * INTO old FROM flow.part WHERE pipeline = p.id AND name = job_name;
    IF FOUND THEN
        PERFORM flow.check_change(p, old, new);
    END IF;
    INSERT INTO flow.part (pipeline, name, kind, plan) VALUES (p.id, job_name, job_kind, new)
    ON CONFLICT (pipeline, name) DO UPDATE SET plan = excluded.plan
    RETURNING * INTO job;

    DELETE FROM flow.cursor WHERE part = job.id AND source <> ALL (sources);
    IF old.id IS NULL OR flow.is_reshaped(old.plan, new) THEN
        PERFORM flow.reshape_jobs(job.id, (new -> 'partitions')::int);
    END IF;
    WITH joined AS MATERIALIZED (
        SELECT s, flow.join_log(s) AS start FROM unnest(sources) s
        WHERE NOT EXISTS (SELECT FROM flow.cursor WHERE part = job.id AND source = s))
    INSERT INTO flow.cursor (part, partition, source, position, replay_from)
    SELECT job.id, j.partition, s, start, start FROM joined, flow.job j WHERE j.part = job.id;
    IF FOUND THEN
        UPDATE flow.job SET done = false WHERE part = job.id;
    END IF;

    IF NOT new ? 'on_timer' OR old.plan -> 'key' <> new -> 'key' THEN
        PERFORM flow.drop_timers(job.id);
    END IF;
    IF new ? 'on_timer' AND to_regclass(flow.timers_name(job.id)) IS NULL THEN
        PERFORM flow.create_timers(job.id, new -> 'key', p.owner);
    END IF;
    PERFORM flow.adopt('pg_class', to_regclass(flow.timers_name(job.id)));

    IF flow.trigger_table(job) IS DISTINCT FROM state THEN
        PERFORM flow.drop_trigger(job);
        PERFORM flow.add_trigger(job, state) WHERE state IS NOT NULL;
    END IF;
    PERFORM flow.check_trigger(job, state);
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
         LATERAL (SELECT to_regclass(name #>> '{}')
                  FROM unnest('{$.table, $.state, $.outputs[*].sinks[*].table}'::jsonpath[]) path,
                       jsonb_path_query(p.plan, path) name
                  UNION ALL
                  SELECT flow.relation_of(to_regtype(name #>> '{}'))
                  FROM unnest('{$.row_type, $.outputs[*].row_type}'::jsonpath[]) path,
                       jsonb_path_query(p.plan, path) name) r (relation)
    WHERE p.pipeline = watch_ddl.pipeline AND r.relation IS NOT NULL
    ON CONFLICT DO NOTHING;
END;

-- Checks the whole spec, and makes all that it needs.
CREATE FUNCTION flow.install(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    part flow.part;
    compiled record;
BEGIN
    PERFORM flow.unwatch_ddl(p.id);
    PERFORM flow.create_query_types(p);

    -- A sink has a part only for as long as it reads a source.
    FOR part IN SELECT * FROM flow.part t
                WHERE t.pipeline = p.id
                  AND (NOT p.spec -> (t.kind || 's') ? t.name
                       OR t.kind = 'sink' AND NOT p.spec -> 'sources' ? (p.spec -> 'sinks' -> t.name ->> 'stream'))
    LOOP
        PERFORM flow.check_change(p, part, NULL);
        PERFORM flow.drop_part(part);
    END LOOP;

    FOR compiled IN SELECT * FROM flow.compile(p) LOOP
        IF compiled.kind = 'source' THEN
            PERFORM flow.install_source(p, compiled.name, compiled.plan, true);
        ELSE
            PERFORM flow.install_job(p, compiled.kind, compiled.name, compiled.plan);
        END IF;
    END LOOP;

    PERFORM flow.watch_ddl(p.id);
    UPDATE flow.pipeline SET installed = installed + 1 WHERE id = p.id;
END $$;

-- Such a stream may be meant, but more often a sink was forgotten.
CREATE FUNCTION flow.warn_of_unread(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    stream text;
BEGIN
    FOR stream IN
        SELECT name FROM flow.source_status WHERE pipeline = p.id AND NOT has_readers
        UNION ALL
        SELECT o ->> 'stream' FROM flow.part t, jsonb_array_elements(t.plan -> 'outputs') o
        WHERE t.pipeline = p.id AND NOT o ? 'sinks'
    LOOP
        RAISE WARNING 'nothing reads stream "%" of pipeline "%"', stream, p.name
            USING HINT = 'Write it to a table with flow.add_sink().';
    END LOOP;
END $$;
