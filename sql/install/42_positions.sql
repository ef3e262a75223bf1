-- Moving jobs' places in logs: new readers, new partitions and rewinds.
--
-- Callers hold flow.lock_pipeline(), so no epoch is running.

-- For src/io/stream.c: stores a lane, and moves the stream on as far as all its lanes have come.
CREATE FUNCTION flow.advance_stream(own flow.lane, positions bigint, new_messages bigint) RETURNS flow.log
LANGUAGE plpgsql AS $$
DECLARE
    advanced flow.log;
BEGIN
    UPDATE flow.lane
    SET (watermark, system, "greatest", last_event, idle, ended)
      = (own.watermark, own.system, own.greatest, own.last_event, own.idle, own.ended)
    WHERE log = own.log AND partition = own.partition;

    UPDATE flow.log l
    SET position = l.position + positions, messages = l.messages + new_messages,
        (watermark, arrival, "greatest", newest, idle, ended) = (
            SELECT min(n.watermark), min(n.system), max(n.greatest), max(n.last_event), bool_and(n.idle),
                   bool_and(n.ended)
            FROM flow.lane n WHERE n.log = own.log)
    WHERE l.id = own.log
    RETURNING * INTO advanced;
    RETURN advanced;
END $$;

-- Gives a stream a lane for each job that writes it, starting where the stream is.
CREATE FUNCTION flow.reset_lanes(pipeline_id int) RETURNS void
BEGIN ATOMIC
    DELETE FROM flow.lane WHERE log IN (SELECT id FROM flow.log WHERE pipeline = pipeline_id);
    INSERT INTO flow.lane
    SELECT l.id, j.partition, l.watermark, l.arrival, l.greatest, l.newest, l.idle, l.ended
    FROM flow.log l
    JOIN flow.part s USING (id)
    JOIN flow.part h ON h.pipeline = pipeline_id AND h.kind = 'computation' AND h.name = s.plan ->> 'host'
    JOIN flow.job j ON j.part = h.id
    WHERE l.pipeline = pipeline_id;
END;

-- Appends a chunk with no rows to a log, and returns its position.
CREATE FUNCTION flow.append_mark(log_id int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    l flow.log_status;
BEGIN
    SELECT * INTO l FROM flow.log_status WHERE id = log_id;
    EXECUTE format('INSERT INTO %s ("#position", "#rows", "#arrival", "#greatest", "#lag", "#watermark", '
                   '"#continues", "#idle", "#ended") VALUES ($1, 0, $2, $3, $4, $5, false, $6, $7)',
                   flow.log_name(log_id))
        USING l.position, l.arrival, l.greatest, coalesce((l.plan -> 'lag')::bigint, 0),
              l.watermark, l.idle, l.ended;
    UPDATE flow.log SET position = l.position + 1 WHERE id = log_id;
    RETURN l.position;
END $$;

-- Where a new reader starts: at the beginning if nothing has been read, else at the end.
-- There it needs a chunk to learn the log's time from.
CREATE FUNCTION flow.join_log(log_id int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    l flow.log_status;
    is_whole boolean;
BEGIN
    SELECT * INTO l FROM flow.log_status WHERE id = log_id;
    EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE "#position" = 0)', flow.log_name(log_id))
        INTO is_whole;
    IF l.position = 0 OR (is_whole AND (l.read_to = 0 OR NOT l.has_readers)) THEN
        RETURN 0;
    END IF;
    RETURN flow.append_mark(log_id);
END $$;

-- All that a part's jobs have done, as head starts.
CREATE FUNCTION flow.progress_of(job_part int) RETURNS SETOF flow.head_start STABLE
BEGIN ATOMIC
    SELECT part, partition, log, lower_key, upper_key, position,
           released_time, released_origin, released_path, released_position
    FROM flow.cursor JOIN flow.job USING (part, partition) WHERE part = job_part
    UNION ALL
    SELECT * FROM flow.head_start WHERE part = job_part;
END;

-- The same for jobs that have drained, in a form that holds whatever the key is.  They have
-- released all that is before their watermark, and nothing from it on.
CREATE FUNCTION flow.drained_progress_of(job_part int) RETURNS SETOF flow.head_start STABLE
BEGIN ATOMIC
    SELECT job_part, 0, log, 0::bigint, 1::bigint << 32, max(position),
           CASE WHEN EXISTS (SELECT FROM flow.job WHERE part = job_part AND held > 0)
                THEN max(released_time + CASE WHEN released_position < 0 THEN interval '0' ELSE '1 us' END)
                ELSE 'infinity' END,
           -9223372036854775808, NULL::text, -1::bigint
    FROM flow.progress_of(job_part) GROUP BY log;
END;

-- Replaces a part's jobs.  Each new one starts where the slowest that it overlaps was, and
-- has the others' progress as head starts; see src/core/cursor.c.
CREATE FUNCTION flow.repartition(job_part int, partitions int, has_new_key boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    jobs flow.job[] := ARRAY(SELECT j FROM flow.job j WHERE part = job_part);
    cursors flow.cursor[] := ARRAY(SELECT c FROM flow.cursor c WHERE part = job_part);
    progress flow.head_start[] := CASE WHEN has_new_key THEN ARRAY(SELECT flow.drained_progress_of(job_part))
                                       ELSE ARRAY(SELECT flow.progress_of(job_part)) END;
    pass flow.visit := (SELECT v FROM flow.visit v WHERE part = job_part ORDER BY phase, passed LIMIT 1);
BEGIN
    PERFORM flow.drop_jobs(job_part);
    INSERT INTO flow.job (part, partition, lower_key, upper_key, held, watermark, system, await_event,
                          await_clock)
    SELECT job_part, i, (i::bigint << 32) / partitions, ((i + 1)::bigint << 32) / partitions,
           CASE i WHEN 0 THEN old.held ELSE 0 END,
           -- A chunk whose rows were being released is read again, and the rest must not look late.
           least(old.watermark, (SELECT min(released_time) FROM unnest(cursors) WHERE releasing)),
           old.system, old.await_event, old.await_clock
    FROM generate_series(0, partitions - 1) i,
         (SELECT coalesce(sum(held), 0) AS held, coalesce(min(watermark), '-infinity') AS watermark,
                 coalesce(min(system), '-infinity') AS system,
                 coalesce(min(await_event), 'infinity') AS await_event,
                 coalesce(min(await_clock), 'infinity') AS await_clock
          FROM unnest(jobs)) old;

    INSERT INTO flow.cursor (part, partition, log, position, replay_from)
    SELECT job_part, j.partition, c.log, min(c.position), min(c.replay_from)
    FROM flow.job j, unnest(jobs) old JOIN unnest(cursors) c USING (partition)
    WHERE j.part = job_part AND (has_new_key OR (old.lower_key < j.upper_key AND j.lower_key < old.upper_key))
    GROUP BY j.partition, c.log;

    INSERT INTO flow.head_start
    SELECT job_part, j.partition, h.log, greatest(h.lower_key, j.lower_key), least(h.upper_key, j.upper_key),
           h.position, h.released_time, h.released_origin, h.released_path, h.released_position
    FROM flow.job j JOIN unnest(progress) h ON h.lower_key < j.upper_key AND j.lower_key < h.upper_key
    WHERE j.part = job_part AND h.position > 0;

    -- A periodic pass over the keys goes on from where the slowest partition was.
    INSERT INTO flow.visit
    SELECT job_part, i, pass.phase, pass.began, pass.after, pass.at_end, pass.passed, pass.expected
    FROM generate_series(0, partitions - 1) i WHERE pass.phase = 0 AND NOT has_new_key;
END $$;

-- Moves all of a log's readers to a position, from which on they have released nothing.
CREATE FUNCTION flow.move_readers(log_id int, chunk bigint, new_position bigint) RETURNS void
BEGIN ATOMIC
    UPDATE flow.head_start SET position = least(position, new_position) WHERE log = log_id;
    INSERT INTO flow.head_start
    SELECT part, partition, log, lower_key, upper_key, new_position,
           released_time, released_origin, released_path, released_position
    FROM flow.cursor JOIN flow.job USING (part, partition) WHERE log = log_id AND released_time > '-infinity';
    UPDATE flow.cursor
    SET position = new_position, replay_from = least(replay_from, chunk), releasing = false,
        (released_time, released_origin, released_path, released_position)
            = (DEFAULT, DEFAULT, DEFAULT, DEFAULT)
    WHERE log = log_id;
END;

-- Makes readers let go of the rows that they hold, and will get anew.  A row with the flag 1 is
-- late, so it is not held, and it is behind their cursors.
CREATE FUNCTION flow.withdraw_held(stream int, since timestamptz) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($sql$
        UPDATE %s SET "#flags" = ARRAY(SELECT coalesce(flags, 0) | (arrival >= $1)::int
                                       FROM unnest("#flags", "#arrivals") r (flags, arrival))
        WHERE "#rows" > 0 AND $1 <= ANY ("#arrivals")$sql$, flow.log_name(stream))
    USING since;
END $$;

CREATE FUNCTION flow.refuse_source(p flow.pipeline_status, source_name text) RETURNS void
BEGIN ATOMIC
    SELECT flow.fail(format('pipeline "%s" has no source "%s"', p.name, source_name),
                     format('Its sources are: %s.', flow.list(flow.keys(p.spec -> 'sources'))),
                     'undefined_object');
END;

CREATE FUNCTION flow.rewind_source(p flow.pipeline_status, source_name text, since timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    l flow.log_status;
    trimmed timestamptz;
    chunk bigint;
    start bigint;
    stream int;
BEGIN
    PERFORM flow.lock_pipeline(p.id);
    SELECT * INTO l FROM flow.log_status WHERE pipeline = p.id AND kind = 'source' AND name = source_name;
    trimmed := (SELECT arrival FROM flow.trimmed WHERE log = l.id);

    IF p.state = 'unknown' THEN
        PERFORM flow.fail(format('pipeline "%s" has read nothing yet', p.name), 'Start it first.',
                          'object_not_in_prerequisite_state');
    ELSIF p.state NOT IN ('stopped', 'completed')
       OR EXISTS (SELECT FROM flow.log_status
                  WHERE pipeline = p.id AND kind = 'stream' AND read_to < position) THEN
        PERFORM flow.fail(format('pipeline "%s" is not stopped', p.name),
                          'Call flow.stop_pipeline(), and wait for it to be stopped.',
                          'object_not_in_prerequisite_state');
    ELSIF l.id IS NULL THEN
        PERFORM flow.refuse_source(p, source_name);
    ELSIF since IS NULL THEN
        PERFORM flow.fail('since cannot be NULL', 'Give the arrival time to read again from.',
                          'null_value_not_allowed');
    ELSIF since <= trimmed THEN
        PERFORM flow.fail(format('the log of source "%s" has only the rows that arrived after %s',
                                 source_name, trimmed),
                          'Give a later time. The source''s "retention" says how long rows are kept.',
                          'object_not_in_prerequisite_state');
    END IF;

    PERFORM flow.fail(format('window "%s" would count the rows of its open windows twice', w.name),
                      'Close them with flow.advance_watermark(), or give them up with flow.remove() '
                      'and add the window again.', 'object_not_in_prerequisite_state')
    FROM flow.feeds f JOIN flow.part w ON w.id = f.part,
         flow.find_part(p.id, 'timers', w.plan -> 'timers' -> 0 ->> 'part') t
    WHERE f.log = l.id AND CASE WHEN w.plan ? 'window' THEN flow.has_timers(t.id) END;

    EXECUTE format('SELECT "#position",'
                   ' "#position" + (SELECT count(*) FROM unnest("#arrivals") a WHERE a < $1) '
                   'FROM %s WHERE "#position" BETWEEN 0 AND $2 AND "#rows" > 0 AND "#arrival" >= $1 '
                   'ORDER BY 1 LIMIT 1', flow.log_name(l.id))
        INTO chunk, start USING since, l.position;
    IF chunk IS NULL THEN
        RETURN;
    ELSIF start > l.read_to THEN
        PERFORM flow.fail(format('source "%s" has unread rows from before %s', source_name, since),
                          'Start the pipeline and stop it, so that it drains.',
                          'object_not_in_prerequisite_state');
    END IF;

    -- Time goes back too, in all that comes after the source.
    PERFORM flow.move_readers(l.id, chunk, start);
    UPDATE flow.job SET (watermark, system, done) = (DEFAULT, DEFAULT, false)
    WHERE part IN (SELECT part FROM flow.feeds WHERE log = l.id);
    UPDATE flow.log SET (watermark, newest, idle) = (DEFAULT, DEFAULT, DEFAULT)
    WHERE id = l.id AND (l.plan -> 'timed_by_handler')::boolean;
    FOR stream IN UPDATE flow.log s SET (watermark, arrival, ended) = (DEFAULT, DEFAULT, DEFAULT)
                  FROM flow.part t
                  WHERE t.id = s.id AND t.pipeline = p.id AND t.kind = 'stream'
                    AND t.plan -> 'origins' ? source_name
                  RETURNING s.id
    LOOP
        PERFORM flow.withdraw_held(id, since) FROM flow.part
        WHERE id = stream AND jsonb_array_length(plan -> 'origins') = 1;
        chunk := flow.append_mark(stream);
        PERFORM flow.move_readers(stream, chunk, chunk + 1);
    END LOOP;
    PERFORM flow.enter_state(p.id, 'stopped');
END $$;
