-- Users' renames and drops of what plans refer to by name.

-- Would a part misread what it has, if its key changed?
CREATE FUNCTION flow.has_keys_in_use(p flow.pipeline_status, t flow.part) RETURNS boolean
    RETURN CASE WHEN t.kind = 'timers' THEN flow.has_timers(t.id)
                ELSE NOT flow.is_at_rest(p) OR flow.has_backlog(t.id)
                     OR EXISTS (SELECT FROM flow.job WHERE part = t.id AND held > 0) END;

CREATE FUNCTION flow.refuse_key_change(p flow.pipeline_status, key_type text) RETURNS void
    RETURN flow.fail(format('pipeline "%s" has keys of type %s in use', p.name, key_type),
                     'Stop it, with no timers pending and no messages held, or reset it.',
                     'dependent_objects_still_exist');

-- For src/run/utility.c.  A key of an enum is hashed by its label, so a new one moves it to another
-- partition, and away from its timers.
CREATE FUNCTION flow.check_new_label(enum_type regtype) RETURNS void
BEGIN ATOMIC
    SELECT flow.refuse_key_change(p, enum_type::text)
    FROM flow.part t JOIN flow.pipeline_status p ON p.id = t.pipeline, jsonb_array_elements(t.plan -> 'key') k
    WHERE CASE WHEN flow.base_type(to_regtype(k ->> 'type')) = enum_type THEN flow.has_keys_in_use(p, t) END;
END;

-- The installed handlers of pipelines that are not at rest.
CREATE VIEW flow.handlers AS
SELECT DISTINCT p.name AS pipeline, words[1] AS schema, words[2] AS name,
       substr(signature, length(format('%I.%I', words[1], words[2])) + 1) AS arguments
FROM flow.pipeline_status p JOIN flow.part t ON t.pipeline = p.id,
     unnest('{$.inputs[*].on_message, $.on_timer, $.on_visit, $.on_init, $.on_sync}'::jsonpath[]) path,
     jsonb_path_query(t.plan, path) found, concat(found #>> '{}') signature, parse_ident(signature, false) words
WHERE NOT flow.is_at_rest(p);

-- The command may have changed the name of the object itself, or of all in a schema.
CREATE FUNCTION flow.after_rename() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    changed oid[] := ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands()
                           WHERE schema_name IS DISTINCT FROM 'flow');
BEGIN
    IF changed = '{}' OR NOT EXISTS (SELECT FROM flow.uses) THEN
        RETURN;
    END IF;

    PERFORM flow.fail(format('pipeline "%s" calls %I.%I by that name', h.pipeline, h.schema, h.name),
                      'Stop the pipeline, make the change, and define the part again.',
                      'dependent_objects_still_exist')
    FROM flow.handlers h JOIN pg_proc f ON f.oid = ANY (changed) OR f.pronamespace = ANY (changed)
    WHERE f.oid::regprocedure::text = format('%s.%I%s', f.pronamespace::regnamespace, f.proname, h.arguments)
      AND NOT EXISTS (SELECT FROM flow.overloads(format('%I.%I', h.schema, h.name)) o
                      WHERE o::regprocedure::text = format('%I.%I%s', h.schema, h.name, h.arguments));

    PERFORM flow.refuse_key_change(p, k ->> 'type')
    FROM flow.part t JOIN flow.pipeline_status p ON p.id = t.pipeline, jsonb_array_elements(t.plan -> 'key') k
    WHERE CASE WHEN to_regtype(k ->> 'type') IS NULL THEN flow.has_keys_in_use(p, t) END
      AND EXISTS (SELECT FROM flow.uses u, flow.columns(u.relation) c JOIN pg_type y ON y.oid = c.type
                  WHERE u.pipeline = p.id AND (y.oid = ANY (changed) OR y.typnamespace = ANY (changed)));
END $$;

CREATE EVENT TRIGGER flow_after_rename ON ddl_command_end
    WHEN TAG IN ('ALTER FUNCTION', 'ALTER ROUTINE', 'ALTER TYPE', 'ALTER DOMAIN', 'ALTER SCHEMA')
    EXECUTE FUNCTION flow.after_rename();

-- A drop is allowed, as a migration may make the thing again.
CREATE FUNCTION flow.warn_of_drop() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    lost record;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_event_trigger_dropped_objects()
                   WHERE NOT is_temporary AND schema_name <> 'flow') THEN
        RETURN;
    END IF;
    FOR lost IN
        SELECT p.name, d.object_identity
        FROM pg_event_trigger_dropped_objects() d
        JOIN flow.uses u ON (d.classid, d.objid, d.objsubid) = ('pg_class'::regclass::oid, u.relation::oid, 0)
        JOIN flow.pipeline_status p ON p.id = u.pipeline WHERE NOT flow.is_at_rest(p)
        UNION
        SELECT h.pipeline, d.object_identity
        FROM pg_event_trigger_dropped_objects() d
        JOIN flow.handlers h ON d.object_type = 'function' AND d.address_names = ARRAY[h.schema, h.name]
        WHERE NOT EXISTS (SELECT FROM flow.overloads(format('%I.%I', h.schema, h.name)))
        ORDER BY 1, 2
    LOOP
        RAISE WARNING 'pipeline "%" uses %', lost.name, lost.object_identity
            USING HINT = 'It will fail until that is made again, or the pipeline is changed or dropped.';
    END LOOP;
END $$;

CREATE EVENT TRIGGER flow_warn_of_drop ON sql_drop
    WHEN TAG IN ('DROP TABLE', 'DROP VIEW', 'DROP TYPE', 'DROP FUNCTION', 'DROP ROUTINE', 'DROP SCHEMA',
                 'DROP OWNED')
    EXECUTE FUNCTION flow.warn_of_drop();
