-- The validator: sources and sinks with a connector.  The connector checks its own options.

CREATE FUNCTION flow.connector_plan(p flow.pipeline_status, part jsonb, is_source boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    plan jsonb := jsonb_build_object('name', part -> 'connector', 'options', coalesce(part -> 'options', '{}'),
                                     'sets_aside', flow.sets_aside(part));
BEGIN
    IF jsonb_typeof(plan -> 'options') <> 'object' THEN
        PERFORM flow.fail('options must be a JSON object', 'Write them as {"name": value}.');
    ELSIF jsonb_typeof(plan -> 'options' -> 'server') NOT IN ('string', 'null') THEN
        PERFORM flow.fail('option "server" must be a string', 'Give the name of a foreign server.');
    END IF;
    RETURN plan || jsonb_build_object('fixed', flow.check_connector(p.owner, plan, is_source));
END $$;

-- "row_type" may be NULL if it is not known yet.
CREATE FUNCTION flow.check_option_columns(option text, names jsonb, row_type regtype) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    columns text[] := flow.column_names(flow.relation_of(row_type));
BEGIN
    PERFORM flow.fail(format('option "%s" has %s, which is no column of the stream', option, name),
                      format('Its columns are: %s.', flow.list(columns)), 'undefined_column')
    FROM jsonb_array_elements(names) name
    WHERE jsonb_typeof(name) <> 'string' OR (row_type IS NOT NULL AND name #>> '{}' <> ALL (columns));
END $$;

-- As src/io/decode.c has them.
CREATE FUNCTION flow.record_parts() RETURNS text[] IMMUTABLE
    RETURN '{key, value, headers, partition, offset, timestamp, tombstone}'::text[];

CREATE FUNCTION flow.source_connector_plan(p flow.pipeline_status, source jsonb, row_type regtype)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    plan jsonb := flow.connector_plan(p, source, true);
    format text := coalesce(plan -> 'options' ->> 'format', 'json');
    columns jsonb := coalesce(plan -> 'options' -> 'columns', '{}');
    names text[] := flow.column_names(flow.relation_of(row_type));
BEGIN
    PERFORM flow.check_choice('option "format"', format, '{json, raw}');
    IF source ?| '{rescan_every, backfill_where}' OR source -> 'backfill' = 'false' THEN
        PERFORM flow.fail('backfill, backfill_where and rescan_every are for tables and queries',
                          'Leave them out. Option "start" says where a connector begins.');
    ELSIF source ?& '{on_message, event_time}' THEN
        PERFORM flow.fail('with a connector and a handler it cannot have event_time',
                          'Each partition has its own watermark, so the time must come from the record. '
                          'Give the handler to a computation.');
    ELSIF jsonb_typeof(columns) <> 'object' OR NOT flow.keys(columns) <@ flow.record_parts() THEN
        PERFORM flow.fail('option "columns" must map parts of a record to columns',
                          format('Write it as {"key": "user_id"}. The parts are: %s.',
                                 flow.list(flow.record_parts())));
    END IF;
    PERFORM flow.check_option_columns('columns', jsonb_path_query_array(columns, '$.*'), row_type);
    PERFORM flow.fail(format('option "columns" has %s twice', value), 'Give each part its own column.')
    FROM jsonb_each(columns) GROUP BY value HAVING count(*) > 1;

    IF format = 'raw' THEN
        columns := (SELECT coalesce(jsonb_object_agg(name, name), '{}') FROM unnest(names) name
                    WHERE name = ANY (flow.record_parts())
                      AND NOT jsonb_path_query_array(columns, '$.*') ? name) || columns;
        IF columns = '{}' THEN
            PERFORM flow.fail('no column of its row type is named for a part of a record',
                              format('Use these names, or option "columns": %s.',
                                     flow.list(flow.record_parts())));
        END IF;
    END IF;
    RETURN plan || jsonb_build_object('is_json', format = 'json', 'columns', columns);
END $$;

-- What flow.compile_sink() has in place of a table and its columns.
CREATE FUNCTION flow.sink_connector_plan(p flow.pipeline_status, sink jsonb, row_type regtype) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    plan jsonb := flow.connector_plan(p, sink, false);
    key jsonb := '[]' || coalesce(nullif(plan -> 'options' -> 'key', 'null'), '[]');
    value jsonb := nullif(plan -> 'options' -> 'value', 'null');
BEGIN
    IF sink ->> 'mode' <> 'append' THEN
        PERFORM flow.fail('a connector only appends', 'Leave "mode" out.');
    ELSIF sink ->> 'processing_mode' <> 'exactly_once' THEN
        PERFORM flow.fail('processing_mode is for foreign tables', 'Leave it out: a connector has its own promise.');
    ELSIF p.spec -> 'sources' -> (sink ->> 'stream') -> 'changes' = 'true' THEN
        PERFORM flow.fail(format('it would send the updates and deletes of "%s" as new rows', sink ->> 'stream'),
                          'Send the output of a handler, which can put flow.operation() in a column.');
    END IF;
    PERFORM flow.check_option_columns('key', key, row_type);
    PERFORM flow.check_option_columns('value', jsonb_build_array(value), row_type) WHERE value IS NOT NULL;
    RETURN jsonb_build_object('connector', plan, 'key_columns', key, 'value_column', value);
END $$;
