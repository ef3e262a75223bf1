-- Users' DDL on the tables and types that a pipeline uses: it is followed, or refused.

-- A stopped pipeline only has to go on capturing.  Its spec is checked when it starts.
CREATE FUNCTION flow.follow_ddl(p flow.pipeline_status, after_rename boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source record;
    hint text;
BEGIN
    FOR source IN SELECT t AS part, s.relation FROM flow.part t JOIN flow.source s USING (id)
                  WHERE t.pipeline = p.id AND EXISTS (SELECT FROM pg_class WHERE oid = s.relation)
    LOOP
        PERFORM flow.check_trigger(source.part, source.relation);
        PERFORM flow.check_source_table(p, jsonb_build_object('from_table', source.relation, 'finite', false))
        WHERE EXISTS (SELECT FROM pg_inherits WHERE inhparent = source.relation);
        PERFORM flow.update_log((source.part).id,
                                coalesce(flow.queue_type(source.relation), flow.row_type_of(source.relation)),
                                after_rename);
    END LOOP;

    IF p.state NOT IN ('unknown', 'completed') THEN
        PERFORM flow.update_log(t.id, to_regtype(t.plan ->> 'row_type'), after_rename)
        FROM flow.part t
        WHERE t.pipeline = p.id AND (t.plan -> 'finite')::boolean AND to_regtype(t.plan ->> 'row_type') IS NOT NULL;
    END IF;
    IF p.state IN ('working', 'draining', 'pausing', 'paused') THEN
        PERFORM flow.check_change(p, t, c.plan), flow.check_trigger(t, to_regclass(t.plan ->> 'state'))
        FROM flow.compile(p) c JOIN flow.part t ON t.pipeline = p.id AND t.name = c.name;
    END IF;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RAISE 'this change would break pipeline "%"', p.name
        USING ERRCODE = 'dependent_objects_still_exist', DETAIL = SQLERRM,
              HINT = CASE WHEN p.state IN ('working', 'draining', 'pausing', 'paused') AND SQLSTATE <> '55000'
                          THEN 'Stop the pipeline, make the change, and define the part again.' ELSE hint END;
END $$;

CREATE FUNCTION flow.after_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM flow.uses) THEN
        RETURN;
    END IF;

    -- A change to a table concerns its parents and its partitions too.
    PERFORM flow.follow_ddl(p, touched.after_rename)
    FROM (SELECT u.pipeline, bool_or(c.objsubid > 0) AS after_rename
          FROM pg_event_trigger_ddl_commands() c,
               coalesce(CASE WHEN c.classid = 'pg_class'::regclass THEN c.objid END,
                        flow.relation_of(c.objid)::oid,
                        (SELECT tgrelid FROM pg_trigger WHERE oid = c.objid)) changed,
               LATERAL (SELECT changed
                        UNION SELECT relid FROM pg_partition_ancestors(changed)
                        UNION SELECT relid FROM pg_partition_tree(changed)
                        UNION SELECT inhparent FROM pg_inherits WHERE inhrelid = changed
                        UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = changed
                        UNION SELECT oid FROM pg_class WHERE reloftype = c.objid) related (relid)
          JOIN flow.uses u ON u.relation = related.relid
          GROUP BY u.pipeline) touched
    JOIN flow.pipeline_status p ON p.id = touched.pipeline;
END $$;

CREATE EVENT TRIGGER flow_after_ddl ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER TYPE', 'ALTER VIEW', 'ALTER TRIGGER', 'CREATE TABLE',
                 'CREATE FOREIGN TABLE', 'CREATE TRIGGER')
    EXECUTE FUNCTION flow.after_ddl();
ALTER EVENT TRIGGER flow_after_ddl ENABLE ALWAYS;

CREATE FUNCTION flow.after_drop_trigger() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM flow.fail(format('pipeline "%s" needs trigger %s', p.name, d.object_identity),
                      'flow.drop_pipeline() removes it.', 'dependent_objects_still_exist')
    FROM pg_event_trigger_dropped_objects() d
    JOIN flow.part t ON flow.trigger_name(t) = d.address_names[3]
    JOIN flow.pipeline p ON p.id = t.pipeline
    JOIN flow.uses u ON u.pipeline = p.id AND u.relation = to_regclass(format('%I.%I', d.address_names[1], d.address_names[2]));
END $$;

CREATE EVENT TRIGGER flow_after_drop_trigger ON sql_drop WHEN TAG IN ('DROP TRIGGER')
    EXECUTE FUNCTION flow.after_drop_trigger();
ALTER EVENT TRIGGER flow_after_drop_trigger ENABLE ALWAYS;

-- For src/run/utility.c.
CREATE FUNCTION flow.refuse_attach(trigger_name text, attached regclass) RETURNS void
BEGIN ATOMIC
    SELECT flow.fail(format('pipeline "%s" would miss the rows of %s', p.name, attached),
                     'Attach the table empty, and then insert the rows.', 'dependent_objects_still_exist')
    FROM flow.part t JOIN flow.pipeline p ON p.id = t.pipeline WHERE flow.trigger_name(t) = trigger_name;
END;
