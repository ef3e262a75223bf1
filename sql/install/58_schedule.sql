-- A pipeline's job in pg_cron.  It is the owner's, so pg_cron's own rights apply.

CREATE FUNCTION flow.refuse_cron(problem text, hint text) RETURNS void
    RETURN flow.fail('scheduling needs pg_cron, which is ' || problem, hint,
                     'object_not_in_prerequisite_state');

CREATE FUNCTION flow.cron_database() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    database text := (SELECT setting FROM pg_settings WHERE name = 'cron.database_name');
BEGIN
    PERFORM flow.refuse_cron('not loaded', 'Install it, add it to shared_preload_libraries, and restart.')
    WHERE database IS NULL;
    RETURN database;
END $$;

-- The job leaves a pipeline alone that is paused, gone, or a copy with no schedule.
CREATE FUNCTION flow.cron_statement(p flow.pipeline) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    -- pg_cron may cut a name off at 63 bytes, and serves all databases.
    job text := format('flow_%s_%s', left(md5(ARRAY[current_database(), p.name]::text), 8), left(p.name, 12));
    command text := format('SELECT flow.start_pipeline(pipeline, until_idle => true) FROM flow.pipelines '
                           'WHERE pipeline = %L AND schedule IS NOT NULL AND state IN (%L, %L)',
                           p.name, 'unknown', 'stopped');
BEGIN
    RETURN format('DO %L', format($sql$
        BEGIN
            IF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
                RAISE invalid_schema_name;
            END IF;
            PERFORM %s;
        END$sql$, CASE
        WHEN p.schedule IS NULL
            THEN format('cron.unschedule(jobid) FROM cron.job '
                        'WHERE jobname = %L AND username = current_user', job)
        WHEN flow.cron_database() = current_database()
            THEN format('cron.schedule(%L, %L, %L)', job, p.schedule, command)
        ELSE format('cron.schedule_in_database(%L, %L, %L, %L)', job, p.schedule, command, current_database())
        END));
END $$;

CREATE FUNCTION flow.tell_cron(p flow.pipeline) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    database text := flow.cron_database();
    database_id oid := (SELECT oid FROM pg_database WHERE datname = database);
BEGIN
    IF database = current_database() THEN
        PERFORM flow.execute_as(p.owner, 'pg_catalog, pg_temp', flow.cron_statement(p));
    ELSIF database_id IS NOT NULL THEN
        PERFORM flow.execute_in(database_id, p.owner, flow.cron_statement(p));
    ELSE
        RAISE invalid_schema_name;
    END IF;
EXCEPTION
    WHEN invalid_schema_name THEN
        PERFORM flow.refuse_cron(format('not installed in database "%s"', database),
                                 'Call CREATE EXTENSION pg_cron there, or change cron.database_name.');
    WHEN insufficient_privilege THEN
        PERFORM flow.fail(format('the owner of pipeline "%s" may not use pg_cron: %s', p.name, SQLERRM),
                          format('In database "%s", grant %s USAGE on schema cron%s.', database, p.owner,
                                 CASE WHEN database <> current_database()
                                      THEN ' and EXECUTE on cron.schedule_in_database' END), SQLSTATE);
    WHEN invalid_parameter_value THEN
        PERFORM flow.fail(format('pg_cron refuses the schedule of pipeline "%s": %s', p.name, SQLERRM),
                          'Give five fields as in a crontab, such as ''*/5 * * * *''.');
END $$;

-- A job that is left behind does nothing, so it does not stand in the way of a drop.
CREATE FUNCTION flow.remove_cron_job(p flow.pipeline) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    p.schedule := NULL;
    PERFORM flow.tell_cron(p);
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'could not remove the pg_cron job of pipeline "%": %', p.name, SQLERRM
        USING HINT = 'It does nothing now. Remove it with cron.unschedule().';
END $$;

-- An heir's job is made before the old one goes, as only that can fail.
CREATE FUNCTION flow.apply_schedule() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF NEW.schedule IS NOT NULL THEN
        PERFORM flow.tell_cron(NEW);
    END IF;
    IF OLD.schedule IS NOT NULL AND (NEW.schedule IS NULL OR NEW.owner <> OLD.owner) THEN
        PERFORM flow.remove_cron_job(OLD);
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION flow.cron_is_here() RETURNS boolean STABLE
    RETURN coalesce(current_setting('cron.database_name', true) = current_database(), true);

CREATE TRIGGER schedule_here AFTER UPDATE OF schedule, owner ON flow.pipeline
    FOR EACH ROW WHEN (flow.cron_is_here()) EXECUTE FUNCTION flow.apply_schedule();

-- What is done in another database cannot be rolled back, so it waits for the commit.
CREATE CONSTRAINT TRIGGER schedule_elsewhere AFTER UPDATE OF schedule, owner ON flow.pipeline
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (coalesce(OLD.schedule, NEW.schedule) IS NOT NULL AND NOT flow.cron_is_here())
    EXECUTE FUNCTION flow.apply_schedule();
ALTER TABLE flow.pipeline ENABLE ALWAYS TRIGGER schedule_here, ENABLE ALWAYS TRIGGER schedule_elsewhere;

CREATE FUNCTION flow.set_schedule(p flow.pipeline_status, cron text) RETURNS void
BEGIN ATOMIC
    UPDATE flow.pipeline SET schedule = cron WHERE id = (p).id;
END;

CREATE FUNCTION flow.add_schedule(p flow.pipeline_status, cron text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.cron_database(), flow.check_can_connect(p.name, p.owner);
    PERFORM flow.fail('cron cannot be NULL', 'To end a schedule, call flow.unschedule().',
                      'null_value_not_allowed')
    WHERE cron IS NULL;
    PERFORM flow.set_schedule(p, cron);
    IF p.state NOT IN ('unknown', 'stopped', 'draining') AND NOT p.until_idle THEN
        RAISE NOTICE 'pipeline "%" is %', p.name, p.state
            USING HINT = 'The schedule starts it only when it is stopped.';
    END IF;
END $$;
