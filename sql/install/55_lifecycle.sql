-- A pipeline's states.  The keeper (src/run/keeper.c) makes the moves that wait for jobs.

-- The version is a time, so that a worker cannot mistake a new pipeline for one with the same id.
CREATE FUNCTION flow.enter_state(pipeline_id int, new_state text, stop_when_idle boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    runs boolean := new_state IN ('working', 'draining', 'pausing');
BEGIN
    UPDATE flow.pipeline
    SET state = new_state, until_idle = stop_when_idle,
        version = greatest(version + 1, extract(epoch FROM clock_timestamp()) * 1e6)
    WHERE id = pipeline_id;

    INSERT INTO flow.started SELECT pipeline_id, oid FROM pg_database
    WHERE runs AND datname = current_database()
    ON CONFLICT (pipeline) DO UPDATE SET database = excluded.database;
    DELETE FROM flow.attempt WHERE pipeline = pipeline_id;
    PERFORM flow.announce(pipeline_id, runs);
END $$;

CREATE FUNCTION flow.is_finite(pipeline_id int) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM flow.part
                       WHERE pipeline = pipeline_id
                         AND (plan -> 'finite' = 'false' OR plan -> 'inputs' = '[]'));
END $$;

-- Has all that is in the logs been read, and sent?  A job reads nothing until all its sources are open.
CREATE FUNCTION flow.is_drained(pipeline_id int) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM flow.log l JOIN flow.cursor c ON c.log = l.id
        WHERE l.pipeline = pipeline_id
        GROUP BY c.part HAVING bool_and(l.opened) AND bool_or(c.position < l.position))
       AND NOT EXISTS (SELECT FROM flow.part p JOIN flow.job j ON j.part = p.id
                       WHERE p.pipeline = pipeline_id AND j.redriven_to IS NOT NULL)
       AND (flow.outbox_range(pipeline_id)).last = 0;
END $$;

-- Have all logs ended, and all jobs finished with them?
CREATE FUNCTION flow.is_done(pipeline_id int) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM flow.log WHERE pipeline = pipeline_id AND NOT ended)
       AND NOT EXISTS (SELECT FROM flow.part p JOIN flow.job j ON j.part = p.id
                       WHERE p.pipeline = pipeline_id AND NOT j.done)
       AND flow.is_drained(pipeline_id);
END $$;

CREATE FUNCTION flow.can_connect(owner regrole) RETURNS boolean STABLE
    RETURN EXISTS (SELECT FROM pg_roles
                   WHERE oid = owner AND rolcanlogin
                     AND has_database_privilege(oid, current_database(), 'CONNECT'));

CREATE FUNCTION flow.check_can_connect(pipeline_name text, owner regrole) RETURNS void
BEGIN ATOMIC
    SELECT flow.fail(format('the owner of pipeline "%s" cannot connect to this database', pipeline_name),
                     format('Workers connect as %s. Give it LOGIN and CONNECT; it needs no password.', owner),
                     'insufficient_privilege')
    WHERE NOT flow.can_connect(owner);
END;

CREATE FUNCTION flow.start(p flow.pipeline_status, until_idle boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF p.state = 'completed' THEN
        RAISE NOTICE 'pipeline "%" is completed', p.name
            USING HINT = 'Call flow.reset_pipeline() to run it again.';
    ELSIF p.state = 'working' THEN
        -- A plain start outlasts an earlier until_idle.  A new version lets parked tasks try again.
        PERFORM flow.enter_state(p.id, 'working', p.until_idle AND until_idle)
        WHERE (p.until_idle AND NOT until_idle)
           OR EXISTS (SELECT FROM flow.attempt WHERE pipeline = p.id AND crashes > 0);
    ELSE
        PERFORM flow.check_can_connect(p.name, p.owner);
        PERFORM flow.lock_pipeline(p.id);
        PERFORM flow.install(p);
        PERFORM flow.warn_of_unread(p);
        PERFORM flow.open_small_sources(p.id);
        PERFORM flow.enter_state(p.id, 'working', until_idle);
    END IF;
END $$;

-- For flow.run_pipeline().  The new version makes workers drop what they have cached.
CREATE FUNCTION flow.begin_run(caller regrole, pipeline_name text) RETURNS flow.pipeline
LANGUAGE plpgsql AS $$
DECLARE
    p flow.pipeline_status := flow.claim_pipeline(caller, pipeline_name);
BEGIN
    IF p.state = 'working' THEN
        PERFORM flow.fail(format('pipeline "%s" is working', p.name),
                          'Wait for it with CALL flow.wait(), or pause it first.',
                          'object_not_in_prerequisite_state');
    END IF;
    PERFORM flow.lock_pipeline(p.id);
    PERFORM flow.install(p);
    PERFORM flow.fail(format('computation "%s" runs only in a companion', name),
                      'Start the pipeline, or test the handlers with their SDK.', 'feature_not_supported')
    FROM flow.part WHERE pipeline = p.id AND kind = 'computation' AND plan ? 'companion';
    PERFORM flow.warn_of_unread(p) WHERE p.state = 'unknown';
    PERFORM flow.enter_state(p.id,
                             CASE WHEN p.state IN ('pausing', 'paused') THEN 'paused' ELSE 'stopped' END);
    RETURN (SELECT t FROM flow.pipeline t WHERE id = p.id);
END $$;

CREATE FUNCTION flow.end_run(pipeline_id int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.enter_state(pipeline_id, 'completed') WHERE flow.is_done(pipeline_id);
END $$;

-- For src/run/utility.c, before the extension is dropped.  A restore or an upgrade has lost the
-- dependencies by which the rest goes with it.
CREATE FUNCTION flow.lock_everything(with_triggers boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.lock_pipeline(id) FROM flow.pipeline ORDER BY id;
    PERFORM flow.lock_table(relation, 'ACCESS EXCLUSIVE')
    FROM flow.part t, flow.trigger_table(t) relation WHERE with_triggers AND relation IS NOT NULL;

    PERFORM flow.adopt_log(id) FROM flow.log;
    PERFORM flow.adopt_timers(id) FROM flow.part WHERE kind = 'timers';
    PERFORM flow.adopt('pg_type', oid) FROM pg_type
    WHERE typnamespace = 'flow'::regnamespace AND typname ~ '^(pipeline|row)_\d';
END $$;

-- For flow.wait().
CREATE FUNCTION flow.wait_status(caller regrole, pipeline_name text, wanted text, OUT id int, OUT state text,
                                 OUT version bigint)
LANGUAGE plpgsql AS $$
DECLARE
    p flow.pipeline_status := flow.find_pipeline(caller, pipeline_name);
BEGIN
    IF wanted IS NOT NULL THEN
        PERFORM flow.check_choice('state', wanted,
                                  '{unknown, working, draining, stopped, pausing, paused, completed}');
    END IF;
    id := p.id;
    state := p.state;
    version := p.version;
END $$;

CREATE FUNCTION flow.advance(p flow.pipeline_status, source_name text, up_to timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source jsonb := p.spec -> 'sources' -> source_name;
    id int := (SELECT t.id FROM flow.part t
               WHERE t.pipeline = p.id AND t.kind = 'source' AND t.name = source_name);
BEGIN
    IF source IS NULL THEN
        PERFORM flow.refuse_source(p, source_name);
    ELSIF NOT source ? 'event_time' THEN
        PERFORM flow.fail(format('source "%s" has no event_time', source_name),
                          'Its watermark follows the clock by itself.');
    ELSIF up_to IS NULL THEN
        PERFORM flow.fail('up_to cannot be NULL', 'Give the time that no further row will be before.',
                          'null_value_not_allowed');
    ELSIF (source -> 'finite')::boolean OR (source ? 'from_query' AND NOT source ? 'rescan_every') THEN
        RETURN;  -- its end says more
    ELSIF id IS NULL THEN
        p := flow.claim_pipeline(p.owner, p.name);
        p.spec := flow.expand(p.spec);
        PERFORM flow.create_query_types(p);
        id := flow.install_source(p, source_name, flow.compile_part(p, 'source', source_name, false), false);
        PERFORM flow.watch_ddl(p.id);
    END IF;
    PERFORM flow.declare_watermark(p.id, id, up_to);
END $$;
