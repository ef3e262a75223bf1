-- Users' DDL on the tables and types that a pipeline uses: it is followed, or refused.

-- Has it lost a table or a handler?  Then it must not block others' DDL until it is mended.
CREATE FUNCTION flow.is_broken(p flow.pipeline_status) RETURNS boolean STABLE
    RETURN EXISTS (SELECT FROM flow.uses u
                   WHERE u.pipeline = p.id AND NOT EXISTS (SELECT FROM pg_class WHERE oid = u.relation))
        OR EXISTS (SELECT FROM jsonb_path_query(p.spec - 'parameters',
                                                'strict $.** ? (@.type() == "object").keyvalue()') field
                   WHERE field ->> 'key' IN ('on_message', 'on_timer', 'on_visit', 'on_init', 'on_sync')
                     AND field ->> 'value' ~ '\.'
                     AND NOT EXISTS (SELECT FROM flow.overloads(field ->> 'value')));

-- Keeps logs in step with their row types.  Producers need that whatever the pipeline's state.
CREATE FUNCTION flow.follow_columns(p flow.pipeline_status, after_rename boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.update_queue(l.relation) FROM flow.log l
    WHERE l.pipeline = p.id AND flow.queue_type(l.relation) IS NOT NULL;
    PERFORM flow.update_log(l.id, row_type, after_rename)
    FROM flow.log_status l,
         coalesce(flow.queue_type(l.relation), flow.row_type_of(l.relation),
                  to_regtype(l.plan ->> 'row_type')) row_type
    WHERE l.pipeline = p.id AND flow.relation_of(row_type) IS NOT NULL
      AND (l.relation IS NOT NULL OR p.state NOT IN ('unknown', 'completed'));
END $$;

-- Returns why a command cannot stand, and a hint.  A stopped pipeline only has to go on capturing.
CREATE FUNCTION flow.follow_ddl(p flow.pipeline_status, after_rename boolean, is_watched boolean,
                                may_refuse boolean, OUT problem text, OUT hint text)
LANGUAGE plpgsql AS $$
DECLARE
    source record;
    is_about_spec boolean := false;
BEGIN
    FOR source IN SELECT t AS part, l.relation FROM flow.part t JOIN flow.log l USING (id)
                  WHERE is_watched AND t.pipeline = p.id
                    AND EXISTS (SELECT FROM pg_class WHERE oid = l.relation)
    LOOP
        PERFORM flow.check_trigger(source.part, source.relation);
        PERFORM flow.check_source_table(p, jsonb_build_object('from_table', source.relation, 'finite', false))
        WHERE EXISTS (SELECT FROM pg_inherits WHERE inhparent = source.relation);
    END LOOP;
    PERFORM flow.follow_columns(p, after_rename);

    IF may_refuse AND p.state IN ('working', 'draining', 'pausing', 'paused') THEN
        PERFORM flow.check_trigger(t, to_regclass(t.plan ->> 'state')) FROM flow.part t
        WHERE t.pipeline = p.id;
        is_about_spec := true;
        p.spec := flow.expand(p.spec);
        PERFORM flow.check_change(p, t, c.plan)
        FROM flow.compile(p) c JOIN flow.part t ON (t.pipeline, t.kind, t.name) = (p.id, c.kind, c.name);
    END IF;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS problem = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
    IF is_about_spec THEN
        hint := 'Stop the pipeline, make the change, and define the part again.';
    END IF;
END $$;

CREATE FUNCTION flow.after_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    refusal record;
BEGIN
    IF flow.in_own_ddl() OR NOT EXISTS (SELECT FROM flow.part)
       OR (SELECT bool_and(schema_name IS NOT DISTINCT FROM 'flow') FROM pg_event_trigger_ddl_commands()) THEN
        RETURN;
    END IF;

    PERFORM flow.follow_in_letters(a.attrelid, '', a.attname)
    FROM pg_event_trigger_ddl_commands() c JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.objid, c.objsubid)
    WHERE c.classid = 'pg_class'::regclass;

    -- A change to a table concerns its parents and its partitions too.  A restored pipeline
    -- watches nothing until it is started, but captures once it has its triggers.
    SELECT p.name, f.* INTO refusal
    FROM (SELECT u.pipeline, bool_or(c.objsubid > 0) AS after_rename, bool_or(u.is_watched) AS is_watched,
                 bool_or(u.is_watched AND (TG_TAG ~ '^ALTER|FOREIGN' OR r.relkind = 'r')
                         AND (r.relkind = 'c' OR has_any_column_privilege(o.owner, r.oid, 'SELECT, INSERT')
                              OR has_table_privilege(o.owner, r.oid, 'DELETE'))) AS may_refuse
          FROM pg_event_trigger_ddl_commands() c,
               coalesce(CASE WHEN c.classid = 'pg_class'::regclass THEN c.objid END,
                        flow.relation_of(c.objid)::oid,
                        (SELECT tgrelid FROM pg_trigger WHERE oid = c.objid)) changed,
               LATERAL (SELECT changed
                        UNION SELECT relid FROM pg_partition_ancestors(changed)
                        UNION SELECT relid FROM pg_partition_tree(changed)
                        UNION SELECT inhparent FROM pg_inherits WHERE inhrelid = changed
                        UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = changed
                        UNION SELECT oid FROM pg_class
                        WHERE TG_TAG IN ('ALTER TYPE', 'ALTER SCHEMA')
                          AND c.objid IN (reloftype, relnamespace)) related (relid)
          JOIN pg_class r ON r.oid = related.relid
          JOIN (SELECT relation, pipeline, true FROM flow.uses
                UNION ALL
                SELECT l.relation, l.pipeline, false FROM flow.log l JOIN flow.part t USING (id)
                WHERE TG_TAG LIKE 'ALTER%'
                  AND flow.trigger_table(t) = l.relation) u (relation, pipeline, is_watched)
              ON u.relation = r.oid
          JOIN flow.pipeline o ON o.id = u.pipeline
          GROUP BY u.pipeline) touched
    JOIN flow.pipeline_status p ON p.id = touched.pipeline,
    flow.follow_ddl(p, touched.after_rename, touched.is_watched,
                    touched.may_refuse AND (TG_TAG = 'ALTER SCHEMA' OR NOT flow.is_broken(p))) f
    WHERE f.problem IS NOT NULL;

    IF FOUND THEN
        RAISE 'this change would break pipeline "%"', refusal.name
            USING ERRCODE = 'dependent_objects_still_exist', DETAIL = refusal.problem, HINT = refusal.hint;
    END IF;
END $$;

CREATE EVENT TRIGGER flow_after_ddl ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER TYPE', 'ALTER VIEW', 'ALTER TRIGGER', 'ALTER SCHEMA', 'CREATE TABLE',
                 'CREATE FOREIGN TABLE', 'ALTER FOREIGN TABLE', 'CREATE TRIGGER')
    EXECUTE FUNCTION flow.after_ddl();
ALTER EVENT TRIGGER flow_after_ddl ENABLE ALWAYS;

CREATE FUNCTION flow.after_drop() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    needed record;
BEGIN
    SELECT p.name, d.object_identity INTO needed
    FROM pg_event_trigger_dropped_objects() d
    JOIN flow.part t ON d.object_type = 'trigger' AND flow.trigger_name(t) = d.address_names[3]
    JOIN flow.pipeline p ON p.id = t.pipeline
    JOIN flow.uses u ON u.pipeline = p.id
    WHERE TG_TAG = 'DROP TRIGGER'
      AND u.relation = to_regclass(format('%I.%I', d.address_names[1], d.address_names[2]));
    IF FOUND THEN
        RAISE 'pipeline "%" needs trigger %', needed.name, needed.object_identity
            USING ERRCODE = 'dependent_objects_still_exist', HINT = 'flow.drop_pipeline() removes it.';
    END IF;

    PERFORM flow.follow_in_letters(objid, address_names[3], '') FROM pg_event_trigger_dropped_objects()
    WHERE classid = 'pg_class'::regclass AND objsubid > 0;

    -- The same command may add a column of that name, which must not get the old one's values.
    PERFORM flow.close_inbox(l.id), flow.drop_log_column(l.id, c.name)
    FROM pg_event_trigger_dropped_objects() d
    JOIN flow.log_status l ON d.objid = coalesce(flow.relation_of(to_regtype(l.plan ->> 'row_type')),
                                                 l.relation)
    JOIN flow.log_columns(l.id) c ON c.name = d.address_names[3]
    WHERE d.classid = 'pg_class'::regclass AND d.objsubid > 0 AND c.name = ANY (flow.column_names(d.objid));
END $$;

CREATE EVENT TRIGGER flow_after_drop ON sql_drop WHEN TAG IN ('DROP TRIGGER', 'ALTER TABLE', 'ALTER TYPE')
    EXECUTE FUNCTION flow.after_drop();
ALTER EVENT TRIGGER flow_after_drop ENABLE ALWAYS;

-- For src/run/unseen.c.
CREATE FUNCTION flow.refuse_attach(trigger_name text, attached regclass) RETURNS void
BEGIN ATOMIC
    SELECT flow.fail(format('pipeline "%s" would miss the rows of %s', p.name, attached),
                     'Attach the table empty, and then insert the rows.', 'dependent_objects_still_exist')
    FROM flow.part t JOIN flow.pipeline p ON p.id = t.pipeline WHERE flow.trigger_name(t) = trigger_name;
END;

-- The sources with changes that would be misled if a table's rows changed with no trigger.
CREATE FUNCTION flow.needing_deletes(relation regclass) RETURNS TABLE (pipeline text, source text) STABLE
BEGIN ATOMIC
    SELECT p.name, t.name
    FROM flow.log l JOIN flow.part t USING (id) JOIN flow.pipeline p ON p.id = t.pipeline
    WHERE l.relation IN (SELECT needing_deletes.relation
                         UNION SELECT relid FROM pg_partition_ancestors(needing_deletes.relation))
      AND t.plan ? 'changes' AND p.spec -> 'sources' -> t.name ->> 'on_truncate' IS DISTINCT FROM 'ignore';
END;

-- For src/run/unseen.c too.
CREATE FUNCTION flow.refuse_removal(relation regclass) RETURNS void
BEGIN ATOMIC
    SELECT flow.fail(format('source "%s" of pipeline "%s" would miss this change to the rows of %s',
                            source, pipeline, relation),
                     'Use DELETE or UPDATE, or give the source on_truncate => ''ignore''.',
                     'dependent_objects_still_exist')
    FROM flow.needing_deletes(relation);
END;

CREATE FUNCTION flow.before_truncate() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM flow.refuse_removal(TG_RELID);
    RETURN NULL;
END $$;
