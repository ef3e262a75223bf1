-- What holds a pipeline or a part of it up, in words, and the next step.
--
-- A reader who does not manage the pipeline must not be told anything that may hold a row's values.

-- With no "waiting_for" it is a remark on something that stops nothing.
CREATE TYPE flow.hold AS (waiting_for text, reason text, advice text, is_trouble boolean);

CREATE FUNCTION flow.awaits(what text, advice text, is_trouble boolean DEFAULT false, more text DEFAULT NULL)
RETURNS flow.hold STABLE
    RETURN (what, concat('Waits for ', what, ': ' || more, '.'), advice, is_trouble)::flow.hold;

CREATE FUNCTION flow.remark(reason text, advice text, is_trouble boolean DEFAULT false)
RETURNS flow.hold IMMUTABLE
    RETURN (NULL, reason, advice, is_trouble)::flow.hold;

-- Has it messages to read, or held messages or timers whose time has come?
CREATE FUNCTION flow.has_work(reader int) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM flow.job j JOIN flow.cursor c USING (part, partition)
                   JOIN flow.log l ON l.id = c.log
                   WHERE j.part = reader GROUP BY j.part, j.partition
                   HAVING j.throttled OR bool_or(c.position < l.position) OR j.await_clock <= min(l.arrival)
                       OR nullif(j.await_event, 'infinity') <= min(l.watermark) FILTER (WHERE NOT l.idle));
END $$;

CREATE FUNCTION flow.lock_hold(b flow.blocker) RETURNS flow.hold LANGUAGE plpgsql AS $$
BEGIN
    IF b.pid IS NULL THEN
        RETURN flow.awaits(format('a lock on %s, held by a prepared transaction', b.what),
                           'Commit it or roll it back; see pg_prepared_xacts.', true);
    END IF;
    RETURN flow.awaits(format('a lock on %s, held by process %s', b.what, b.pid),
                       format('Let that transaction end, or call pg_terminate_backend(%s).', b.pid), true,
                       (SELECT concat_ws(', ', 'role ' || usename, nullif(application_name, ''))
                        FROM pg_stat_activity WHERE pid = b.pid));
END $$;

-- One for each error of a part's partitions or connector or, for a negated pipeline, of its intake and keeper.
CREATE FUNCTION flow.failure_holds(p flow.pipeline_status, is_managed boolean, part_id int, name text,
                                   of_connector boolean DEFAULT false)
RETURNS SETOF flow.hold LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (f.error) 'a retry: see flow.errors',
           concat('Has failed ', flow.show_count(f.attempts, 'time'), CASE WHEN is_managed
               THEN concat(' on ' || flow.shorten(f.message::text), ': ', flow.shorten(f.error))
               ELSE ' with SQLSTATE ' || f.sqlstate END),
           CASE WHEN is_managed AND f.hint !~ '^Set the message aside' THEN f.hint
                WHEN f.transient OR f.message_id IS NULL
                    THEN 'Mend the cause, which flow.errors has in full. It is tried again by itself.'
                ELSE format('Mend the cause, or set the message aside with flow.skip_message(%L, %L).',
                            p.name, name) END,
           true
    FROM flow.failure f WHERE f.pipeline = p.id AND f.part = part_id AND (f.partition < 0) = of_connector
    ORDER BY f.error, f.attempts DESC;
END $$;

CREATE FUNCTION flow.pipeline_holds(p flow.pipeline_status, is_managed boolean) RETURNS SETOF flow.hold
LANGUAGE plpgsql AS $$
BEGIN
    IF p.state IN ('unknown', 'stopped') AND p.schedule IS NOT NULL THEN
        RETURN NEXT flow.awaits(format('its schedule, %s', p.schedule),
                                'If it is overdue, see cron.job_run_details.');
    ELSIF p.state IN ('unknown', 'stopped', 'pausing', 'paused') THEN
        RETURN NEXT flow.awaits('the pipeline to be started',
                                format('Call flow.start_pipeline(%L).', p.name));
    ELSIF p.state <> 'completed' AND flow.worker_pid(p.owner, p.id, p.workers, 0) IS NULL THEN
        RETURN NEXT flow.awaits('a worker', CASE
            WHEN pg_is_in_recovery() THEN 'A standby runs no pipelines. Ask the primary.'
            WHEN NOT current_setting('flow.enabled')::boolean THEN 'Set flow.enabled = on, and reload.'
            WHEN NOT flow.can_connect(p.owner) THEN format('Give %s LOGIN and CONNECT.', p.owner)
            ELSE format('If none comes, no slot is free: raise max_worker_processes from %s, and restart.',
                        current_setting('max_worker_processes')) END, true);
    ELSIF p.state <> 'completed' THEN
        RETURN QUERY SELECT h.* FROM flow.pipeline_blockers(p) b, flow.lock_hold(b) h
                     WHERE b.pid IS DISTINCT FROM flow.worker_pid(p.owner, p.id, p.workers, p.workers - 1);
    END IF;
    RETURN QUERY SELECT * FROM flow.failure_holds(p, is_managed, -p.id, NULL);
    RETURN QUERY
    SELECT h.* FROM flow.wide_publications() name, flow.remark(
        format('Publication "%s" includes the tables of flow, so a subscriber may get each row twice.', name),
        'Publish your own tables or schemas by name.', true) h;
END $$;

CREATE FUNCTION flow.source_holds(p flow.pipeline_status, source flow.part) RETURNS SETOF flow.hold
LANGUAGE plpgsql AS $$
DECLARE
    l flow.log_status := (SELECT s FROM flow.log_status s WHERE id = source.id);
    slowest flow.log_status := (
        SELECT s FROM flow.log_status s
        WHERE pipeline = p.id AND kind = 'source' AND id <> l.id AND plan ? 'event_time' AND NOT idle
        ORDER BY watermark LIMIT 1);
BEGIN
    IF p.state = 'working' THEN
        RETURN QUERY SELECT h.* FROM flow.part_blockers(p, source) b, flow.lock_hold(b) h;
    END IF;
    RETURN QUERY
    SELECT h.* FROM flow.backfills b, flow.remark(
        concat('Its backfill is ', b.phase, ': ' || round(b.progress * 100) || '% done',
               ', about ' || flow.show_span(b.time_left) || ' left', '.'),
        'Follow it in flow.backfills. Newer rows come after it.') h
    WHERE b.pipeline = p.name AND b.source = l.name AND b.phase <> 'waiting';

    IF NOT l.ended AND l.watermark > slowest.watermark + (l.plan -> 'max_drift')::bigint * interval '1 us' THEN
        RETURN NEXT flow.awaits(format('source "%s" to catch up', slowest.name), flow.time_advice(p, slowest),
                                more => 'it takes in nothing while it is more than max_drift ahead');
    END IF;
    IF l.future_messages > 0 THEN
        RETURN NEXT flow.remark(
            format('%s came dated in the future, and did not move the watermark.',
                   flow.show_count(l.future_messages, 'row')),
            'Check the clock and the time zone of whoever writes them.');
    END IF;
END $$;

CREATE FUNCTION flow.connector_holds(p flow.pipeline_status, is_managed boolean, part flow.part)
RETURNS SETOF flow.hold LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT * FROM flow.failure_holds(p, is_managed, part.id, part.name, true);
    RETURN QUERY
    SELECT h.* FROM flow.outboxes o, flow.remark(
        format('Has %s to send, the oldest for %s.', flow.show_count(o.backlog, 'message'), flow.show_span(o.lag)),
        'If that grows, the far side is too slow. Its writer waits when flow.max_backlog is reached.') h
    WHERE (o.pipeline, o.sink) = (p.name, part.name) AND o.backlog > 0;
    RETURN QUERY
    SELECT h.*
    FROM (SELECT sum(backlog)::bigint FROM flow.offsets WHERE (pipeline, source) = (p.name, part.name)) o (unread),
         flow.remark(format('Has about %s left to read.', flow.show_count(o.unread, 'record')),
                     'Follow it in flow.offsets.') h
    WHERE o.unread > 0;
    RETURN QUERY
    SELECT h.*
    FROM (SELECT partition, newest, max(newest) OVER () AS greatest FROM flow.feed_offset
          WHERE log = part.id ORDER BY newest LIMIT 1) o,
         flow.remark(format('Partition %s is behind the others, and holds the watermark back.', o.partition),
                     'If it is silent it follows them, after idle_timeout or else 10 s.') h
    WHERE o.newest < o.greatest - interval '1 min';
    RETURN QUERY SELECT * FROM flow.reader_remarks(p, is_managed, part)
    WHERE part.kind = 'source' AND part.plan ? 'connector' AND NOT p.spec -> 'computations' ? part.name;
END $$;

-- How a log's watermark can be made to move.
CREATE FUNCTION flow.time_advice(p flow.pipeline_status, l flow.log_status) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE
        WHEN l.kind = 'stream' THEN concat(
            format('It follows computation "%s"', l.plan ->> 'host'),
            coalesce((SELECT format(' and source "%s". %s', s.name, flow.time_advice(p, s)) FROM flow.log_status s
                      WHERE s.pipeline = p.id AND s.kind = 'source' AND l.plan -> 'origins' ? s.name
                        AND NOT s.ended
                      ORDER BY s.idle, s.watermark LIMIT 1), '.'))
        WHEN NOT l.plan ? 'event_time' THEN 'Wait: it follows the clock.'
        WHEN l.plan ? 'idle_timeout'
            THEN format('Wait: newer rows move it, and so does the clock after %s without any.',
                        flow.show_span((l.plan -> 'idle_timeout')::bigint * interval '1 us'))
        ELSE format('Only a newer row moves it. Give the source an idle_timeout, or call '
                    'flow.advance_watermark(%L, %L, ...).', p.name, l.name) END;
END $$;

-- A postponed timer is indexed under its old time, so this is the first of those that come first there.
CREATE FUNCTION flow.next_timer(computation flow.part, by_event boolean) RETURNS timestamptz
LANGUAGE plpgsql SET lock_timeout = '10ms' AS $$
DECLARE
    timers flow.part;
    first timestamptz;
BEGIN
    FOR timers IN SELECT * FROM flow.part
                  WHERE pipeline = computation.pipeline AND kind = 'timers' AND plan ?| '{on_timer, layout, companion}'
                    AND plan ->> 'computation' = computation.name
                    AND (plan ->> 'clock' = 'event_time') = by_event
    LOOP
        EXECUTE format('SELECT least($1, min(at) + $2) FROM (SELECT * FROM %s ORDER BY due LIMIT 1000) t, '
                       'unnest(trigger_times) at', flow.timers_name(timers.id))
            INTO first USING first, coalesce((timers.plan -> 'delay')::bigint, 0) * interval '1 us';
    END LOOP;
    RAISE lock_not_available;  -- as flow.quick_backlog() does
EXCEPTION WHEN lock_not_available OR undefined_table THEN
    RETURN first;
END $$;

CREATE FUNCTION flow.time_holds(p flow.pipeline_status, reader flow.part) RETURNS SETOF flow.hold
LANGUAGE plpgsql AS $$
DECLARE
    j record;
    slowest flow.log_status := (
        SELECT s FROM flow.log_status s WHERE id IN (SELECT log FROM flow.cursor WHERE part = reader.id)
        ORDER BY idle, watermark, name LIMIT 1);
    fastest flow.log_status := (
        SELECT s FROM flow.log_status s WHERE id IN (SELECT log FROM flow.cursor WHERE part = reader.id)
                                          AND isfinite(watermark)
        ORDER BY watermark DESC, name LIMIT 1);
BEGIN
    SELECT min(await_event) AS event, min(await_clock) AS clock, sum(held)::bigint AS held INTO j
    FROM flow.job WHERE part = reader.id;
    IF j.event < 'infinity' AND j.event > slowest.watermark THEN
        RETURN NEXT flow.awaits(format('the watermark of "%s" to reach %s', slowest.name, j.event),
            flow.time_advice(p, slowest), more => concat_ws('; ',
                CASE WHEN slowest.watermark = '-infinity' THEN 'that has had no row yet'
                     ELSE format('it is %s short', flow.show_span(j.event - slowest.watermark)) END,
                CASE WHEN isfinite(slowest.watermark) AND slowest.watermark < fastest.watermark
                     THEN format('%s behind "%s"', flow.show_span(fastest.watermark - slowest.watermark),
                                 fastest.name) END,
                flow.show_count(nullif(j.held, 0), 'message') || ' held',
                CASE WHEN reader.plan ? 'window' THEN 'the next window closes '
                     ELSE 'the next timer is ' END || flow.show_when(flow.next_timer(reader, true), j.event)));
    END IF;
    IF j.clock < 'infinity' THEN
        RETURN NEXT flow.awaits(format('the clock to reach %s', j.clock),
            CASE p.state WHEN 'working' THEN 'Wait: it wakes by itself.'
                         ELSE 'Have the pipeline working by then.' END,
            more => 'the next timer is ' || flow.show_when(flow.next_timer(reader, false), j.clock));
    END IF;
END $$;

-- Why a part with jobs has work left.
CREATE FUNCTION flow.backlog_holds(p flow.pipeline_status, reader flow.part) RETURNS SETOF flow.hold
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    (SELECT h.* FROM flow.log_status s, flow.awaits(
         format('the readers of "%s"', s.name), 'See what holds them, or raise flow.max_backlog.', true,
         format('they are about %s messages behind', s.position - s.read_to)) h
     WHERE s.pipeline = p.id AND s.plan ->> 'host' = reader.name
       AND s.position - s.read_to > current_setting('flow.max_backlog')::int
     ORDER BY s.name)
    UNION ALL
    SELECT h.* FROM flow.part t, flow.awaits(
        format('throttler "%s"', t.name),
        format('Raise its rate with flow.configure(%L, ''{"rate": ...}'', %L).', p.name, t.name),
        more => format('it lets %s through in a second', t.plan -> 'rate')) h
    WHERE t.pipeline = p.id AND t.kind = 'throttler'
      AND (reader.plan ->> 'throttler' = t.name
           OR jsonb_path_query_array(reader.plan, '$.inputs[*].throttler') ? t.name)
      AND EXISTS (SELECT FROM flow.job WHERE part = reader.id AND throttled);
    IF FOUND THEN
        RETURN;
    END IF;

    RETURN QUERY
    SELECT h.*
    FROM (SELECT round(100 * sum(process_time)
                       / nullif(sum(read_time + process_time + write_time + commit_time), 0))
          FROM flow.job WHERE part = reader.id) j (share),
         flow.remark(concat('Is busy', ': ' || j.share || '% of its time has gone to handlers', '.'),
                     'If its backlog grows, raise its partitions and the pipeline''s workers.') h;
END $$;

-- What a working part with jobs waits for, the nearest cause first.
CREATE FUNCTION flow.job_holds(p flow.pipeline_status, reader flow.part) RETURNS SETOF flow.hold
LANGUAGE plpgsql AS $$
DECLARE
    opening text := (SELECT min(s.name) FROM flow.log_status s
                     WHERE NOT opened AND id IN (SELECT log FROM flow.cursor WHERE part = reader.id));
BEGIN
    IF reader.plan ? 'companion' AND flow.companion_pid(reader.id, 0) IS NULL THEN
        RETURN NEXT flow.awaits('a companion', 'Start the program that has its handlers.', true);
    ELSIF opening IS NOT NULL THEN
        RETURN NEXT flow.awaits(format('the backfill of "%s"', opening), 'Follow it in flow.backfills.');
    ELSIF reader.plan -> 'inputs' = '[]' THEN
        RETURN NEXT flow.awaits('its next visit', 'Wait: it wakes by itself.');
    ELSIF flow.has_work(reader.id) THEN
        RETURN QUERY SELECT * FROM flow.backlog_holds(p, reader);
    ELSE
        RETURN QUERY SELECT * FROM flow.time_holds(p, reader);
        IF NOT FOUND THEN
            RETURN NEXT flow.awaits('messages', 'Send some, or see what holds its inputs.');
        END IF;
    END IF;
END $$;

CREATE FUNCTION flow.reader_remarks(p flow.pipeline_status, is_managed boolean, reader flow.part)
RETURNS SETOF flow.hold LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT h.*
    FROM (SELECT input, sum(late)::bigint, max(late_at) FROM flow.tally
          WHERE part = reader.id AND late > 0 AND NOT reader.plan ? 'window' GROUP BY input
          UNION ALL  -- a window takes a late row while it is open
          SELECT stream, count(*), max(failed_at) FROM flow.dead_letter
          WHERE pipeline = p.id AND computation = reader.name AND is_final AND message IS NOT NULL
          GROUP BY stream) n (input, late, at),
         flow.remark(format('%s of "%s" came late, the last %s ago, and %s.',
                            flow.show_count(n.late, 'message'), n.input, flow.show_span(flow.age(n.at)),
                            CASE WHEN reader.plan ? 'window' OR reader.plan -> 'in_order' = 'true'
                                 THEN 'went to the dead letters' ELSE 'reached the handler all the same' END),
                     format('Raise the source''s out_of_orderness%s.',
                            CASE WHEN reader.plan ? 'window' THEN ', or the window''s allowed_lateness' END),
                     flow.age(n.at) < '1 hour') h;
    RETURN QUERY
    SELECT h.*
    FROM (SELECT count(*), bool_and(is_final) AS are_final FROM flow.dead_letter
          WHERE pipeline = p.id AND computation = reader.name) n,
         flow.remark(format('Has %s.', flow.show_count(n.count, 'dead letter')),
                     format('Read flow.dead_letters. Then delete them%s.', CASE WHEN NOT n.are_final
                            THEN format(', or call flow.redrive(%L, %L)', p.name, reader.name) END), true) h
    WHERE n.count > 0;
    RETURN QUERY
    SELECT h.* FROM flow.hot_key k, flow.remark(
        format('%s has %s%% of the messages of partition %s.',
               CASE WHEN is_managed THEN 'Key ' || flow.shorten(k.key::text) ELSE 'One key' END,
               round(k.share * 100), k.partition),
        'More partitions will not spread it. Add a column to group_by, and combine in a second stage.') h
    WHERE k.part = reader.id AND k.share >= 0.5 AND flow.age(k.sampled_at) < '10 min'
      AND flow.has_work(reader.id);
END $$;

-- Those of a computation or a sink that are not the whole pipeline's.
CREATE FUNCTION flow.reader_holds(p flow.pipeline_status, is_managed boolean, reader flow.part)
RETURNS SETOF flow.hold LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM flow.job WHERE part = reader.id AND NOT done) THEN
        RETURN;
    ELSIF p.state IN ('working', 'draining') THEN
        RETURN QUERY SELECT h.* FROM flow.part_blockers(p, reader) b, flow.lock_hold(b) h
                     UNION ALL SELECT * FROM flow.failure_holds(p, is_managed, reader.id, reader.name);
        RETURN QUERY SELECT * FROM flow.job_holds(p, reader) WHERE NOT FOUND;
    ELSE
        RETURN QUERY SELECT * FROM flow.failure_holds(p, is_managed, reader.id, reader.name)
                     UNION ALL SELECT * FROM flow.time_holds(p, reader);
    END IF;
END $$;

-- For flow.computations.  NULL if it is busy, done or fused, or if the caller may not see it.
CREATE FUNCTION flow.waiting_for(caller regrole, pipeline_name text, computation text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    p flow.pipeline_status := (SELECT s FROM flow.pipeline_status s
                               WHERE name = pipeline_name AND flow.may_see(caller, owner));
    reader flow.part := flow.find_part(p.id, 'computation', computation);
BEGIN
    IF p.id IS NULL OR reader.plan ? 'host'
       OR (SELECT bool_and(done) FROM flow.job WHERE part = reader.id) THEN
        RETURN NULL;
    END IF;
    RETURN coalesce((SELECT waiting_for FROM flow.pipeline_holds(p, false)
                     WHERE waiting_for IS NOT NULL LIMIT 1),
                    (SELECT waiting_for FROM flow.reader_holds(p, false, reader) LIMIT 1));
END $$;
