-- Small look-ups that the rest shares.
--
-- Like all the functions up to 70_api.sql, these run only as the extension's
-- owner with search_path pinned, so a name cast to text comes out qualified.  Those
-- with a subquery are in PL/pgSQL, which keeps its plans; SQL would make them anew.

CREATE FUNCTION flow.fail(message text, hint text, condition text DEFAULT 'invalid_parameter_value')
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE USING MESSAGE = message, HINT = hint, ERRCODE = condition;
END $$;

CREATE FUNCTION flow.texts(list jsonb) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT jsonb_array_elements_text(list));
END $$;

CREATE FUNCTION flow.keys(object jsonb) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT jsonb_object_keys(object));
END $$;

-- Some of an object's fields.
CREATE FUNCTION flow.pick(object jsonb, VARIADIC fields text[]) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(key, value), '{}')
            FROM jsonb_each(object) WHERE key = ANY (fields));
END $$;

-- An interval in a spec.
CREATE FUNCTION flow.microseconds(part jsonb, field text) RETURNS bigint STABLE
    RETURN extract(epoch FROM (part ->> field)::interval) * 1e6;

-- Names for a hint.
CREATE FUNCTION flow.list(names text[]) RETURNS text STABLE
    RETURN coalesce(nullif(array_to_string(names, ', '), ''), '(none)');

-- The search_path setting for a part of a spec.  Temporary tables must not shadow others.
CREATE FUNCTION flow.search_path(part jsonb) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN array_to_string(
        ARRAY(SELECT quote_ident(s) FROM jsonb_array_elements_text(part -> 'search_path') s)
            || 'pg_temp'::text, ', ');
END $$;

CREATE FUNCTION flow.row_type_of(relation regclass) RETURNS regtype LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT reltype FROM pg_class WHERE oid = relation);
END $$;

CREATE FUNCTION flow.columns(relation regclass)
RETURNS TABLE (num smallint, name text, type regtype, typmod int, collation_id regcollation,
               required boolean, generated boolean, default_sql text) STABLE
BEGIN ATOMIC
    SELECT a.attnum, a.attname::text, a.atttypid, a.atttypmod, nullif(a.attcollation, 0),
           a.attnotnull, a.attgenerated <> '',
           CASE WHEN a.attidentity <> ''
                THEN format('nextval(%L)', pg_get_serial_sequence(relation::text, a.attname))
                ELSE pg_get_expr(d.adbin, d.adrelid) END
    FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = relation AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum;
END;

-- A column's type, as CREATE would have it.
CREATE FUNCTION flow.declaration(type regtype, typmod int, collation_id regcollation) RETURNS text STABLE
    RETURN format_type(type, typmod) || coalesce(' COLLATE ' || nullif(collation_id::text, '"default"'), '');

CREATE FUNCTION flow.column_names(relation regclass) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT name FROM flow.columns(relation));
END $$;

-- Empty if the table has no primary key, or one that is deferrable or WITHOUT OVERLAPS.
CREATE FUNCTION flow.primary_key(relation regclass) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT a.attname::text
                 FROM pg_constraint c, unnest(c.conkey) WITH ORDINALITY k (num, place), pg_attribute a
                 WHERE c.conrelid = relation AND c.contype = 'p' AND NOT c.condeferrable AND c.conexclop IS NULL
                   AND (a.attrelid, a.attnum) = (relation, k.num)
                 ORDER BY k.place);
END $$;

-- The row type of a queue; NULL for any other relation.
CREATE FUNCTION flow.queue_type(relation regclass) RETURNS regtype LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT q.row_type FROM flow.queue q JOIN pg_trigger g ON g.tgrelid = q.relation
            WHERE q.relation = queue_type.relation AND g.tgfoid = 'flow.require_reader'::regproc LIMIT 1);
END $$;

-- As flow.visible has it.
CREATE FUNCTION flow.may_see(caller regrole, owner regrole) RETURNS boolean STABLE
    RETURN pg_has_role(caller, owner, 'USAGE') OR pg_has_role(caller, 'pg_monitor', 'USAGE');

-- The pipeline of that name, if the caller may manage it.
CREATE FUNCTION flow.find_pipeline(caller regrole, pipeline_name text) RETURNS flow.pipeline_status
LANGUAGE plpgsql AS $$
DECLARE
    p flow.pipeline_status;
BEGIN
    SELECT * INTO p FROM flow.pipeline_status WHERE name = pipeline_name;
    IF NOT FOUND THEN
        PERFORM flow.fail(format('pipeline "%s" does not exist', pipeline_name),
                          'Create it with flow.create_pipeline().', 'undefined_object');
    ELSIF NOT pg_has_role(caller, p.owner, 'USAGE') THEN
        PERFORM flow.fail(format('must be owner of pipeline "%s"', pipeline_name),
                          'Use a role that has its owner''s privileges.', 'insufficient_privilege');
    END IF;
    RETURN p;
END $$;

-- The same, and keeps others from changing it.  Epochs go on; flow.lock_pipeline() stops those.
CREATE FUNCTION flow.claim_pipeline(caller regrole, pipeline_name text) RETURNS flow.pipeline_status
LANGUAGE plpgsql AS $$
DECLARE
    p flow.pipeline_status := flow.find_pipeline(caller, pipeline_name);
BEGIN
    -- A row lock would do, but for an assertion that heap_update() fails after ROLLBACK TO.
    UPDATE flow.pipeline SET until_idle = until_idle WHERE id = p.id;
    RETURN flow.find_pipeline(caller, pipeline_name);
END $$;

-- Locks a user's table.  A long wait in its queue would hold up all its writers, so this
-- waits briefly and often.
CREATE FUNCTION flow.lock_table(relation regclass, mode text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    setting text := current_setting('lock_timeout');
    deadline timestamptz := clock_timestamp() + coalesce(nullif(setting::interval, '0'), '1 min');
BEGIN
    LOOP
        BEGIN
            PERFORM set_config('lock_timeout', '50ms', true);
            EXECUTE format('LOCK TABLE %s IN %s MODE', relation, mode);
            PERFORM set_config('lock_timeout', setting, true);
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            IF clock_timestamp() > deadline THEN
                PERFORM flow.fail(format('could not lock %s to change its triggers', relation),
                                  'Try again when its open transactions have ended.',
                                  'lock_not_available');
            END IF;
        END;
        PERFORM pg_sleep(0.15);
    END LOOP;
END $$;
