-- Failed tasks, and messages that are set aside.

CREATE FUNCTION flow.record_failure(of_version bigint, new flow.failure) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    p record;
BEGIN
    INSERT INTO flow.failure AS f
    SELECT new.* FROM flow.pipeline WHERE id = new.pipeline AND version = of_version
    ON CONFLICT (pipeline, part, partition) DO UPDATE
    SET (at, sqlstate, error, detail, hint, context, message, message_id, unkeyed, transient, attempts)
      = (new.at, new.sqlstate, new.error, new.detail, new.hint, new.context, new.message, new.message_id,
         new.unkeyed, new.transient, f.attempts + 1)
    RETURNING attempts INTO new.attempts;

    -- Once attempts are far apart, this is every few minutes.
    FOR p IN SELECT v.* FROM flow.pipelines v JOIN flow.pipeline t ON t.name = v.pipeline
             WHERE new.attempts % 8 = 0 AND t.id = new.pipeline AND v.warning IS NOT NULL
    LOOP
        RAISE WARNING 'pipeline "%" is stuck: %', p.pipeline, p.warning USING HINT = 'See flow.errors.';
    END LOOP;
END $$;

-- For src/run/crash.c.  The event is begin, end or progress.  An attempt that is found open has crashed,
-- and the next is shorter.
CREATE FUNCTION flow.mark_attempt(pipeline_id int, of_version bigint, task_part int, task_partition int,
                                  event text, shrink_by int, INOUT next_size int, OUT so_far int)
LANGUAGE plpgsql AS $$
DECLARE
    mark flow.attempt;
BEGIN
    IF event = 'progress' THEN
        DELETE FROM flow.attempt WHERE (pipeline, part, partition) = (pipeline_id, task_part, task_partition);
    ELSE
        INSERT INTO flow.attempt AS a
        SELECT id, task_part, task_partition, event = 'begin', next_size, 0
        FROM flow.pipeline WHERE id = pipeline_id AND version = of_version
        ON CONFLICT (pipeline, part, partition) DO UPDATE
        SET is_open = excluded.is_open,
            size = CASE WHEN a.is_open AND excluded.is_open THEN greatest(a.size / shrink_by, 1)
                        ELSE least(a.size, next_size) END,
            crashes = a.crashes + (a.is_open AND excluded.is_open AND a.size = 1)::int
        RETURNING * INTO mark;
    END IF;
    next_size := coalesce(mark.size, next_size);
    so_far := coalesce(mark.crashes, 0);
END $$;

CREATE FUNCTION flow.skip(p flow.pipeline_status, computation text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    blocked flow.failure;
BEGIN
    PERFORM flow.lock_pipeline(p.id);
    FOR blocked IN
        DELETE FROM flow.failure f USING flow.part t
        WHERE t.id = f.part AND t.pipeline = p.id
          AND t.name = coalesce((flow.find_part(p.id, 'computation', computation)).plan ->> 'host',
                                computation)
          AND f.message_id IS NOT NULL AND NOT f.transient
        RETURNING f.*
    LOOP
        UPDATE flow.endpoint SET skip = blocked.message_id
        WHERE (pipeline, part) = (p.id, blocked.part) AND blocked.partition < 0;
        CONTINUE WHEN blocked.partition < 0 OR blocked.unkeyed
                      AND EXISTS (SELECT FROM flow.job WHERE part = blocked.part AND skip ? blocked.message_id);

        -- A message with no key blocks every partition.  One makes its dead letter.
        UPDATE flow.job
        SET skip = coalesce(skip, '{}') || jsonb_build_object(
            blocked.message_id,
            CASE WHEN partition = blocked.partition THEN coalesce(nullif(blocked.error, ''), ' ') ELSE '' END)
        WHERE part = blocked.part AND (partition = blocked.partition OR blocked.unkeyed);
    END LOOP;
    IF NOT FOUND THEN
        PERFORM flow.fail(format('no message blocks computation "%s" of pipeline "%s"', computation, p.name),
                          'See flow.errors for those that do.', 'object_not_in_prerequisite_state');
    END IF;
    PERFORM flow.enter_state(p.id, p.state, p.until_idle);
END $$;

-- Has each job look through the marked letters from the first on; see src/ops/redrive.c.
CREATE FUNCTION flow.begin_redrive(pipeline_id int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT redriving FROM flow.pipeline WHERE id = pipeline_id) THEN
        UPDATE flow.job SET redriven_to = 0
        WHERE part IN (SELECT id FROM flow.part WHERE pipeline = pipeline_id)
          AND EXISTS (SELECT FROM flow.dead_letter WHERE pipeline = pipeline_id AND redriving);
        UPDATE flow.pipeline SET redriving = FOUND WHERE id = pipeline_id;
    END IF;
END $$;

CREATE FUNCTION flow.letters_to_redrive(pipeline_id int, parts text[], after bigint, most int)
RETURNS TABLE (id bigint, computation text, stream text, message_id text, fields jsonb, event_time timestamptz,
               arrival timestamptz, is_delete boolean, old_fields jsonb) STABLE
BEGIN ATOMIC
    SELECT id, computation, stream, message_id, fields, coalesce(event_time, '-infinity'), arrival, is_delete,
           old_fields
    FROM flow.dead_letter
    WHERE id > after AND redriving AND pipeline = pipeline_id AND computation = ANY (parts)
      AND NOT fields ? '#value'
    ORDER BY id LIMIT most;
END;

CREATE FUNCTION flow.mark_for_redrive(p flow.pipeline_status, part_name text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    parts text[] := flow.keys(flow.expand(p.spec) -> 'computations') || flow.keys(p.spec -> 'sinks')
                    || ARRAY(SELECT name FROM flow.log_status
                             WHERE pipeline = p.id AND plan ? 'connector' AND NOT ended);
    marked bigint;
BEGIN
    IF part_name <> ALL (parts) THEN
        PERFORM flow.fail(format('pipeline "%s" has no computation or sink named "%s"', p.name, part_name),
                          format('It has: %s.', flow.list(parts)), 'undefined_object');
    END IF;
    PERFORM flow.lock_pipeline(p.id);
    UPDATE flow.dead_letter SET redriving = true
    WHERE pipeline = p.id AND NOT redriving AND NOT is_final AND computation = ANY (parts)
      AND computation = coalesce(part_name, computation);
    GET DIAGNOSTICS marked = ROW_COUNT;

    IF marked > 0 THEN
        UPDATE flow.pipeline SET redriving = true WHERE id = p.id;
        PERFORM flow.redrive_parcels(p.id), flow.begin_redrive(p.id);
        PERFORM flow.enter_state(p.id, CASE p.state WHEN 'completed' THEN 'stopped' ELSE p.state END,
                                 p.until_idle);
    END IF;
    RETURN marked;
END $$;

-- A row's JSON, after a column was dropped or renamed.  One of the two names is empty.
CREATE FUNCTION flow.follow_in_json(fields jsonb, columns text[], old_name text, new_name text) RETURNS jsonb
IMMUTABLE STRICT
    RETURN (SELECT coalesce(jsonb_object_agg(CASE WHEN is_lost THEN new_name ELSE key END, value), '{}')
            FROM jsonb_each(fields), coalesce(key = nullif(old_name, ''), key <> ALL (columns)) is_lost
            WHERE NOT is_lost OR new_name <> '');

-- A letter is read back by its columns' names.  Give the name of one that was dropped, or a new name.
CREATE FUNCTION flow.follow_in_letters(rows regclass, old_name text, new_name text) RETURNS void
BEGIN ATOMIC
    UPDATE flow.dead_letter
    SET fields = flow.follow_in_json(fields, columns, old_name, new_name),
        old_fields = flow.follow_in_json(old_fields, columns, old_name, new_name),
        message = flow.follow_in_json(message, columns, old_name, new_name)
    FROM flow.column_names(rows) columns
    WHERE row_type = flow.row_type_of(rows) AND EXISTS (SELECT FROM flow.uses WHERE relation = rows);
END;

-- After a reset the backfill brings their rows again.
CREATE FUNCTION flow.call_off_redrive(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE flow.dead_letter SET redriving = false WHERE pipeline = p.id AND redriving;
    IF EXISTS (SELECT FROM flow.dead_letter WHERE pipeline = p.id) THEN
        RAISE WARNING 'pipeline "%" has dead letters', p.name
            USING HINT = 'Delete those whose rows the next start reads again, or a redrive would repeat them.';
    END IF;
END $$;
