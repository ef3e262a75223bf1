-- The validator: sinks, and the statements that they run.

-- An upsert sink of a source with changes applies its deletes too.
CREATE FUNCTION flow.sink_mode(spec jsonb, sink jsonb) RETURNS text IMMUTABLE
    RETURN CASE WHEN sink ->> 'mode' = 'upsert' AND spec -> 'sources' -> (sink ->> 'stream') -> 'changes' = 'true'
                THEN 'mirror' ELSE sink ->> 'mode' END;

-- The statement that writes "flow_rows", a batch of the row type with a column "#row" for order.
-- That is negative for a mirror's deletes.
-- Columns that the stream has gained since the sink was checked, and the table lacks, are left out.
CREATE FUNCTION flow.sink_statement(row_type regtype, target regclass, mode text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    primary_key text[] := flow.primary_key(target);
    c record;
BEGIN
    -- A stream of the table's own row type has its serial column too, as NULL.
    SELECT string_agg(quote_ident(name), ', ' ORDER BY num) AS names,
           string_agg(value, ', ' ORDER BY num) AS vals,
           string_agg(quote_ident(name), ', ') FILTER (WHERE in_key) AS key_names,
           string_agg(key_value, ', ') FILTER (WHERE in_key) AS key_values,
           string_agg(format('t.%I = r.%1$I::%s', name, format_type(type, -1)), ' AND ')
               FILTER (WHERE in_key) AS same_key,
           string_agg(format('%I = excluded.%1$I', name), ', ')
               FILTER (WHERE NOT in_key AND NOT fixed) AS sets
    INTO c
    FROM (SELECT t.num, t.name, t.type, t.name = ANY (primary_key) AS in_key,
                 (t.required AND t.default_sql LIKE 'nextval(%') IS true AS fixed,
                 CASE WHEN t.required AND t.default_sql IS NOT NULL AND s.type = t.type
                           AND (mode = 'append' OR t.name <> ALL (primary_key))
                      THEN format('coalesce(r.%I, %s)', t.name, t.default_sql)
                      ELSE format('r.%I', t.name) END AS value,
                 format('r.%I::%s', t.name, format_type(t.type, t.typmod))
                     || coalesce(' COLLATE ' || t.collation_id, '') AS key_value
          FROM flow.columns(target) t JOIN flow.columns(flow.relation_of(row_type)) s USING (name)
          WHERE NOT t.generated) shared;

    IF mode = 'append' THEN
        RETURN format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM flow_rows r',
                      target, c.names, c.vals);
    END IF;
    RETURN concat_ws('; ',
        CASE WHEN mode <> 'upsert' THEN
            format('DELETE FROM %s t USING flow_rows r WHERE %s%s', target, c.same_key,
                   CASE mode WHEN 'mirror' THEN ' AND r."#row" < 0' END) END,
        CASE WHEN mode <> 'delete' THEN
            format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM '
                   '(SELECT DISTINCT ON (%s) * FROM flow_rows r ORDER BY %4$s, pg_catalog.abs(r."#row") DESC) r '
                   'WHERE r."#row" > 0 ON CONFLICT (%s) DO %s', target, c.names, c.vals, c.key_values,
                   c.key_names, coalesce('UPDATE SET ' || c.sets, 'NOTHING')) END);
END $$;

-- An output's plan, with one sink or, if that is NULL, all of the stream's.
CREATE FUNCTION flow.output_plan(p flow.pipeline_status, stream text, row_type regtype, sink text)
RETURNS jsonb STABLE
    RETURN jsonb_build_object(
        'stream', stream,
        'row_type', row_type::text,
        'sinks', (SELECT jsonb_agg(jsonb_build_object('name', key, 'table', value -> 'to_table',
                                                      'mode', flow.sink_mode(p.spec, value))
                                   || flow.pick(value, 'on_error', 'processing_mode'))
                  FROM jsonb_each(p.spec -> 'sinks')
                  WHERE value ->> 'stream' = stream AND key = coalesce(sink, key)));

CREATE FUNCTION flow.check_sink_table(p flow.pipeline_status, sink jsonb) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    relation pg_class := flow.find_relation(p.owner, sink ->> 'to_table');
    target regclass := relation.oid;
    mode text := flow.sink_mode(p.spec, sink);
BEGIN
    PERFORM flow.check_foreign_sink(sink, target);
    IF relation.relkind NOT IN ('r', 'p', 'v', 'f') THEN
        PERFORM flow.fail(format('%s cannot be written', target), 'Name a table, view or queue.',
                          'wrong_object_type');
    ELSIF relation.relkind = 'v' AND mode = 'append' AND pg_relation_is_updatable(target, true) & 8 = 0 THEN
        PERFORM flow.fail(format('view %s takes no inserts', target),
                          'Name a table, or give the view an INSTEAD OF trigger.', 'wrong_object_type');
    ELSIF mode <> 'append' AND flow.primary_key(target) = '{}' THEN
        PERFORM flow.fail(format('%s has no primary key', target),
                          format('Add one, not deferrable: mode ''%s'' finds rows by it.', sink ->> 'mode'),
                          'invalid_table_definition');
    END IF;

    PERFORM flow.fail(format('permission denied for table %s', target),
                      format('Grant %s on it to %s.', privilege, p.owner), 'insufficient_privilege')
    FROM unnest(CASE mode WHEN 'append' THEN '{INSERT}'
                          WHEN 'upsert' THEN '{INSERT, UPDATE, SELECT}'
                          WHEN 'mirror' THEN '{INSERT, UPDATE, DELETE, SELECT}'
                          ELSE '{DELETE, SELECT}' END::text[]) privilege
    WHERE NOT CASE privilege WHEN 'DELETE' THEN has_table_privilege(p.owner, target, privilege)
                             ELSE has_any_column_privilege(p.owner, target, privilege) END;
    RETURN target;
END $$;

-- "checked" has the columns that it wrote when last installed, and is NULL for a new sink.
CREATE FUNCTION flow.check_sink_columns(owner regrole, row_type regtype, target regclass,
                                        mode text, checked jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    primary_key text[] := flow.primary_key(target);
    rows regclass := flow.relation_of(row_type);
BEGIN
    PERFORM flow.check_assignable(name, type, target, checked IS NULL OR checked ? name)
    FROM flow.columns(rows)
    WHERE mode <> 'delete' OR name = ANY (primary_key);

    PERFORM flow.fail(format('permission denied for sequence %s', sequence),
                      format('Grant USAGE on it to %s, or leave "%s" out of the stream.', owner, name),
                      'insufficient_privilege')
    FROM flow.columns(target), pg_get_serial_sequence(target::text, name) sequence
    WHERE mode = 'append' AND name = ANY (flow.column_names(rows))
      AND NOT has_sequence_privilege(owner, sequence, 'USAGE');

    PERFORM flow.fail(format('the stream has no column "%s", which %s needs', name, target),
                      format('Columns match by name, and the stream has: %s.',
                             flow.list(flow.column_names(rows))), 'undefined_column')
    FROM flow.columns(target)
    WHERE name <> ALL (flow.column_names(rows))
      AND (mode <> 'append' AND name = ANY (primary_key)
           OR mode <> 'delete' AND required AND default_sql IS NULL
              AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgtype & 7 = 7));
END $$;

CREATE FUNCTION flow.sink_table_plan(p flow.pipeline_status, name text, row_type regtype) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    sink jsonb := p.spec -> 'sinks' -> name;
    target regclass := flow.check_sink_table(p, sink);
    written jsonb := flow.pick(sink, 'stream', 'mode') || jsonb_build_object('table', target::text);
BEGIN
    PERFORM flow.check_sink_columns(p.owner, row_type, target, sink ->> 'mode', (
        SELECT t.plan -> 'columns' FROM flow.part t
        WHERE t.pipeline = p.id AND t.kind = 'sink' AND t.name = sink_table_plan.name AND t.plan @> written))
    WHERE row_type IS NOT NULL;
    RETURN written || jsonb_build_object('columns', ARRAY(
        SELECT unnest(flow.column_names(target))
        INTERSECT SELECT unnest(flow.column_names(flow.relation_of(row_type))) ORDER BY 1));
END $$;

-- A computation writes its outputs' sinks itself.  Only the sink of a source has a job.
CREATE FUNCTION flow.compile_sink(p flow.pipeline_status, name text, whole boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    sink jsonb := p.spec -> 'sinks' -> name;
    stream text := sink ->> 'stream';
    row_type regtype;
    written jsonb;
    group_by text[] := '{}';
    inputs jsonb;
BEGIN
    PERFORM flow.check_name('stream', stream);
    PERFORM flow.check_choice('mode', sink ->> 'mode', '{append, upsert, delete}');
    PERFORM flow.check_on_error(sink);
    IF (sink ? 'to_table') = (sink ? 'connector') THEN
        PERFORM flow.fail('it needs either to_table or connector', 'Give exactly one of them.');
    ELSIF sink ? 'options' AND NOT sink ? 'connector' THEN
        PERFORM flow.fail('options are for a connector', 'Name one, or leave them out.');
    ELSIF sink -> 'to_table' = p.spec -> 'sources' -> stream -> 'from_table' AND sink ->> 'mode' = 'append'
          AND flow.is_captured(p.spec -> 'sources' -> stream) THEN
        PERFORM flow.fail('it would copy its source''s rows back to it for ever', 'Name another table.');
    ELSIF p.spec -> 'sources' -> stream ? 'on_message' THEN
        PERFORM flow.fail(format('source "%s" has a handler', stream), 'Read one of its outputs.');
    ELSIF whole THEN
        PERFORM flow.check_written(p.spec, stream);
    END IF;

    row_type := flow.stream_type(p, stream);
    written := CASE WHEN sink ? 'connector' THEN flow.sink_connector_plan(p, sink, row_type)
                    ELSE flow.sink_table_plan(p, name, row_type) END || flow.pick(sink, 'stream');
    IF NOT p.spec -> 'sources' ? stream THEN
        RETURN written;
    END IF;

    -- So that an update of the table's key comes as a delete and an insert.
    IF flow.sink_mode(p.spec, sink) = 'mirror' THEN
        group_by := flow.primary_key(to_regclass(written ->> 'table'));
        PERFORM flow.fail(format('two rows of the source can have one key for a while, as %I is deferrable',
                                 conname),
                          'Their changes would be mixed up. Make it NOT DEFERRABLE, or use another key.')
        FROM pg_constraint
        WHERE conrelid = flow.relation_of(row_type) AND contype IN ('p', 'u') AND condeferrable
          AND conkey <@ ARRAY(SELECT c.num FROM flow.columns(conrelid) c WHERE c.name = ANY (group_by));
    END IF;
    inputs := jsonb_build_array(flow.input_plan(p, name, stream, group_by));
    RETURN written || flow.upstream_plan(p.spec, inputs) || jsonb_build_object(
        'search_path', flow.search_path(sink),
        'inputs', inputs,
        'outputs', jsonb_build_array(flow.output_plan(p, stream, row_type, name)
                                     || jsonb_build_object('depends_on', ARRAY[stream])),
        'settings', flow.epoch_limits(p.spec -> 'settings'),
        'sets_aside', flow.sets_aside((p.spec -> 'sources' -> stream) || sink),
        'key', flow.match_key(p, sink, stream, group_by, NULL), 'in_order', false, 'partitions', 1);
END $$;
