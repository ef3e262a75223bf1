-- The tables and triggers that flow makes for a pipeline.
--
-- They are not members of the extension, so pg_dump carries them with their
-- rows.  They belong to the extension's owner: whoever owned a log could make
-- producers run an index expression.

CREATE FUNCTION flow.timers_name(part int) RETURNS text IMMUTABLE RETURN 'flow.timers_' || part::text;

-- Takes back what ALTER DEFAULT PRIVILEGES gave.
CREATE FUNCTION flow.restrict_table(relation regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    role text;
BEGIN
    FOR role IN SELECT DISTINCT coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC')
                FROM pg_class c, aclexplode(c.relacl) a
                WHERE c.oid = relation AND a.grantee <> c.relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', relation, role);
    END LOOP;
END $$;

-- Each after a comma.
CREATE FUNCTION flow.numbered_columns(prefix text, types text[]) RETURNS text IMMUTABLE
    RETURN (SELECT string_agg(format(', %s_%s %s', prefix, place, type), '' ORDER BY place)
            FROM unnest(types) WITH ORDINALITY t (type, place));

CREATE FUNCTION flow.key_columns(key jsonb) RETURNS text STABLE
    RETURN flow.numbered_columns('key', ARRAY(SELECT format_type(flow.base_type((k ->> 'type')::regtype), -1)
                                              FROM jsonb_array_elements(key) k));

-- One row for each key with timers, in the layout that timer_rows.c expects.
CREATE FUNCTION flow.create_timers(part int, key jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TABLE %1$s (
        hash int NOT NULL,
        due timestamptz NOT NULL,
        trigger_times timestamptz[] NOT NULL,
        event_times timestamptz[],
        on_time_from timestamptz[],
        holds_at timestamptz%3$s) WITH (fillfactor = 70);
        ALTER TABLE %1$s REPLICA IDENTITY FULL;
        CREATE INDEX timers_%2$s_hash ON %1$s (hash);
        CREATE INDEX timers_%2$s_due ON %1$s (due, hash);
        CREATE INDEX timers_%2$s_event ON %1$s (holds_at) WHERE holds_at IS NOT NULL',
        flow.timers_name(part), part, flow.key_columns(key));
    PERFORM flow.restrict_table(flow.timers_name(part));
END $$;

CREATE FUNCTION flow.has_timers(part int) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    answer boolean;
BEGIN
    EXECUTE format('SELECT EXISTS (SELECT FROM %s)', flow.timers_name(part)) INTO answer;
    RETURN answer;
END $$;

-- The "!" makes a part's trigger fire before the table's own.
CREATE FUNCTION flow.trigger_name(part flow.part) RETURNS text IMMUTABLE
    RETURN CASE part.kind WHEN 'source' THEN '!flow_capture_' ELSE '!flow_guard_' END || part.id::text;

-- Where the part's trigger is, whatever that is now called; NULL if it has none.
CREATE FUNCTION flow.trigger_table(part flow.part) RETURNS regclass LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT min(tgrelid) FROM pg_trigger
            WHERE tgname = flow.trigger_name(part)::name AND tgparentid = 0
              AND tgfoid IN ('flow.capture'::regproc, 'flow.guard_state'::regproc));
END $$;

CREATE FUNCTION flow.truncate_trigger_name(source flow.part) RETURNS text IMMUTABLE
    RETURN '!flow_truncate_' || source.id::text;

-- "definition" has %s for the table.
CREATE FUNCTION flow.create_trigger(name text, relation regclass, definition text) RETURNS void
BEGIN ATOMIC
    SELECT flow.run_own_ddl(format('CREATE TRIGGER %I ' || definition, name, relation));
    SELECT flow.run_own_ddl(format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', relation, name))
    FROM pg_class WHERE oid = relation AND relkind <> 'v';
END;

-- Capture on a source, or the guard on a state table.  The lock waits out writers that would miss it.
CREATE FUNCTION flow.add_trigger(part flow.part, relation regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    relkind "char" := (SELECT relkind FROM pg_class WHERE oid = relation);
BEGIN
    PERFORM flow.lock_table(relation, 'SHARE ROW EXCLUSIVE');
    PERFORM flow.create_trigger(flow.trigger_name(part), relation, CASE
        WHEN part.kind <> 'source' THEN
            'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
            'FOR EACH STATEMENT EXECUTE FUNCTION flow.guard_state()'
        ELSE CASE WHEN part.plan ? 'changes' THEN 'AFTER INSERT OR UPDATE OR DELETE'
                  WHEN relkind = 'v' THEN 'INSTEAD OF INSERT'
                  WHEN relkind = 'p' THEN 'AFTER INSERT OR DELETE'
                  ELSE 'AFTER INSERT' END || ' ON %s FOR EACH ROW EXECUTE FUNCTION flow.capture()' END);
    PERFORM flow.create_trigger(flow.truncate_trigger_name(part), relation,
                                'BEFORE TRUNCATE ON %s EXECUTE FUNCTION flow.before_truncate()')
    WHERE part.plan ? 'changes';
END $$;

CREATE FUNCTION flow.drop_trigger(part flow.part) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    relation regclass := flow.trigger_table(part);
BEGIN
    IF relation IS NOT NULL THEN
        PERFORM flow.lock_table(relation, 'ACCESS EXCLUSIVE');
        EXECUTE format('DROP TRIGGER %I ON %s', flow.trigger_name(part), relation);
    END IF;
    IF relation IS NOT NULL AND part.plan ? 'changes' THEN
        EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', flow.truncate_trigger_name(part), relation);
    END IF;
END $$;

-- Raises if a table, or a partition of it, has lost the part's trigger or has it turned down.
CREATE FUNCTION flow.check_trigger(part flow.part, relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.fail(
        format('%s "%s" needs trigger %I on %s', part.kind, part.name, flow.trigger_name(part),
               c.oid::regclass),
        CASE WHEN g.oid IS NULL AND part.kind = 'source'
             THEN 'Without it rows are missed. If the table was replaced, call flow.reset_pipeline().'
             WHEN g.oid IS NULL THEN 'If the table was replaced, pause the pipeline and start it.'
             ELSE format('Keep it on with ALTER TABLE %s ENABLE ALWAYS TRIGGER %I.', c.oid::regclass,
                         flow.trigger_name(part)) END,
        'object_not_in_prerequisite_state')
    FROM (SELECT relation UNION SELECT relid FROM pg_partition_tree(relation)) t (relid)
    JOIN pg_class c ON c.oid = t.relid
    LEFT JOIN pg_trigger g ON g.tgrelid = c.oid AND g.tgname = flow.trigger_name(part)::name
                          AND g.tgfoid IN ('flow.capture'::regproc, 'flow.guard_state'::regproc)
    WHERE g.oid IS NULL OR (g.tgenabled <> 'A' AND c.relkind <> 'v');
END $$;

-- For the intake.  The table that has the source's name may not be the one that was captured.
CREATE FUNCTION flow.check_capture(source int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.check_trigger(p, to_regclass(p.plan ->> 'table'))
    FROM flow.part p WHERE p.id = source AND (p.plan -> 'captured')::boolean;
END $$;

CREATE FUNCTION flow.drop_jobs(job_part int) RETURNS void
BEGIN ATOMIC
    DELETE FROM flow.job WHERE part = job_part;
    DELETE FROM flow.cursor WHERE part = job_part;
    DELETE FROM flow.head_start WHERE part = job_part;
    DELETE FROM flow.visit WHERE part = job_part;
    DELETE FROM flow.hot_key WHERE part = job_part;
    DELETE FROM flow.failure WHERE part = job_part AND partition >= 0;
END;

CREATE FUNCTION flow.drop_cursors(log_id int) RETURNS void
BEGIN ATOMIC
    DELETE FROM flow.cursor WHERE log = log_id;
    DELETE FROM flow.head_start WHERE log = log_id;
    DELETE FROM flow.trimmed WHERE log = log_id;
END;

CREATE FUNCTION flow.drop_part(old flow.part) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM flow.part WHERE id = old.id;
    DELETE FROM flow.feeds WHERE old.id IN (log, part);
    PERFORM flow.drop_trigger(old), flow.drop_endpoint(old);

    IF old.kind IN ('source', 'stream') THEN
        DELETE FROM flow.log WHERE id = old.id;
        DELETE FROM flow.lane WHERE log = old.id;
        DELETE FROM flow.slicing WHERE log = old.id;
        PERFORM flow.drop_cursors(old.id), flow.drop_log(old.id);
    ELSIF old.kind = 'timers' THEN
        PERFORM flow.drop_timers(old);
    ELSE
        DELETE FROM flow.tally WHERE part = old.id;
        PERFORM flow.drop_jobs(old.id);
    END IF;
END $$;

-- Makes a row type for each query that has none.  Until it is read, the query may change.
CREATE FUNCTION flow.create_query_types(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    source record;
    type text;
BEGIN
    FOR source IN SELECT * FROM jsonb_each(p.spec -> 'sources') WHERE value ? 'from_query' LOOP
        type := flow.own_query_type(p.id, source.key);
        IF to_regtype(type) IS NOT NULL AND NOT EXISTS (
               SELECT FROM flow.log_status WHERE pipeline = p.id AND name = source.key AND opened) THEN
            EXECUTE format('DROP TYPE %s', type);
        END IF;
        IF flow.stream_type(p, source.key) IS NULL THEN
            PERFORM flow.compile_part(p, 'source', source.key, false);
            EXECUTE format('CREATE TYPE %s AS (%s)', type, (
                SELECT string_agg(format('%I %s', c.name, flow.declaration(c.type, c.typmod, c.collation_id)), ', ')
                FROM flow.query_columns(p.owner, flow.search_path(source.value),
                                        source.value ->> 'from_query') c));
        END IF;
        PERFORM flow.adopt('pg_type', to_regtype(type));
    END LOOP;
END $$;

CREATE FUNCTION flow.drop_query_types(pipeline int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    type regtype;
BEGIN
    FOR type IN SELECT oid FROM pg_type
                WHERE typnamespace = 'flow'::regnamespace AND typname ~ format('^row_%s_', pipeline)
    LOOP
        EXECUTE format('DROP TYPE %s', type);
    END LOOP;
END $$;
