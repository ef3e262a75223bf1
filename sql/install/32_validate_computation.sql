-- The validator: computations.

-- The overload of a handler that fits, as a signature.  A timer has no message_type.
CREATE FUNCTION flow.choose_handler(owner regrole, name text, message_type regtype, state_type regtype)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    plain oid[] := array_remove(ARRAY[message_type::oid], NULL);
    handler oid;
BEGIN
    SELECT f.oid INTO handler
    FROM flow.overloads(name) o
    JOIN pg_proc f ON f.oid = o
    JOIN pg_language l ON l.oid = f.prolang,
    LATERAL (SELECT ARRAY(SELECT unnest(f.proargtypes))) a (types)
    WHERE f.prokind = 'f' AND NOT f.proretset
      AND (a.types = plain || state_type::oid AND f.prorettype = state_type
           OR a.types = plain AND f.prorettype = 'void'::regtype
           OR a.types = ARRAY['internal'::regtype::oid] AND f.prorettype = 'void'::regtype
              AND l.lanname = 'c')
    ORDER BY f.prorettype = 'void'::regtype, f.oid
    LIMIT 1;

    IF handler IS NULL THEN
        PERFORM flow.fail(
            coalesce((SELECT format('handler %s has the wrong signature: %s', name,
                                    string_agg(format('(%s) RETURNS %s',
                                                      pg_get_function_identity_arguments(o),
                                                      pg_get_function_result(o)), ', '))
                      FROM flow.overloads(name) o HAVING count(*) > 0),
                     format('function %s does not exist', name)),
            CASE WHEN state_type IS NULL
                 THEN format('Declare it as %s(%s) RETURNS void. To take a state as well, the '
                             'computation needs a "state" table.', name, 'm ' || message_type)
                 ELSE format('Declare it as %s(%s).', name,
                             concat_ws(', ', 'm ' || message_type, 'INOUT s ' || state_type)) END,
            'invalid_function_definition');
    ELSIF NOT has_function_privilege(owner, handler, 'EXECUTE') THEN
        PERFORM flow.fail(format('permission denied for function %s', name),
                          format('Grant EXECUTE on it to %s.', owner), 'insufficient_privilege');
    END IF;
    RETURN handler::regprocedure;
END $$;

CREATE FUNCTION flow.check_state_table(p flow.pipeline_status, name text) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    computation jsonb := p.spec -> 'computations' -> name;
    relation pg_class := flow.find_relation(p.owner, computation ->> 'state');
    state regclass := relation.oid;
BEGIN
    IF relation.relkind <> 'r' OR relation.relpersistence <> 'p'
       OR relation.relam <> (SELECT oid FROM pg_am WHERE amname = 'heap')
       OR EXISTS (SELECT FROM pg_inherits WHERE state IN (inhrelid, inhparent)) THEN
        PERFORM flow.fail(format('%s cannot hold state', state),
                          'Use an ordinary logged table, with no partitions or inheritance.',
                          'wrong_object_type');
    END IF;
    PERFORM flow.check_rights(p.owner, flow.search_path(computation), state, 'rawdt');

    PERFORM flow.fail(format('%s is the state of computation "%s" too', state, other),
                      'Give each computation a state table of its own.', 'object_in_use')
    FROM (SELECT key FROM jsonb_each(p.spec -> 'computations')
          WHERE key <> check_state_table.name AND value -> 'state' = computation -> 'state'
          UNION ALL
          SELECT t.name FROM flow.part t
          WHERE t.pipeline <> p.id AND t.plan -> 'state' = computation -> 'state') s (other);
    PERFORM flow.fail(format('%s is both its state and the table of sink "%s"', state, key),
                      'The state table always has the current states. Leave the sink out.')
    FROM jsonb_each(p.spec -> 'sinks')
    WHERE value -> 'to_table' = computation -> 'state' AND computation -> 'outputs' ? (value ->> 'stream');
    RETURN state;
END $$;

CREATE FUNCTION flow.key_column(name text, type regtype, typmod int, collation_id regcollation)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF NOT flow.can_be_key(type) THEN
        PERFORM flow.fail(format('key "%s" is of type %s, which cannot be a key', name, type),
                          'Cast it to text.', 'datatype_mismatch');
    END IF;
    RETURN jsonb_strip_nulls(jsonb_build_object('name', name, 'type', type::text, 'typmod', typmod,
                                                'collation', collation_id::text));
END $$;

-- The key is the state's primary key.  With no group_by, the table just has one row.
CREATE FUNCTION flow.state_key(state regclass, group_by text[]) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    primary_key text[] := flow.primary_key(state);
BEGIN
    IF group_by = '{}' AND NOT EXISTS (SELECT FROM flow.columns(state)
                                       WHERE name = ANY (primary_key) AND default_sql IS NULL) THEN
        RETURN '[]';
    ELSIF cardinality(primary_key) <> cardinality(group_by) THEN
        PERFORM flow.fail(
            format('group_by (%s) does not match the primary key of %s (%s)',
                   array_to_string(group_by, ', '), state, array_to_string(primary_key, ', ')),
            'The state table needs a primary key, not deferrable, with one column for each '
            'entry of group_by, in that order.', 'invalid_table_definition');
    END IF;

    -- Equal types would hide this mistake.
    IF group_by @> primary_key AND group_by <> primary_key THEN
        PERFORM flow.fail(
            format('group_by (%s) is not in the order of the primary key of %s',
                   flow.list(group_by), state),
            format('List them as: %s.', flow.list(primary_key)), 'invalid_table_definition');
    END IF;

    RETURN (SELECT jsonb_agg(flow.key_column(name, type, typmod, collation_id)
                             ORDER BY array_position(primary_key, name))
            FROM flow.columns(state) WHERE name = ANY (primary_key));
END $$;

-- Checks an input's group_by against the key.  With no key yet, it gives one.
CREATE FUNCTION flow.match_key(p flow.pipeline_status, path text, stream text, group_by text[],
                               key jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    own_key jsonb := '[]';
    e record;
BEGIN
    IF cardinality(group_by) <> jsonb_array_length(key) THEN
        PERFORM flow.fail(format('input "%s" has %s key columns, but the computation has %s',
                                 stream, cardinality(group_by), jsonb_array_length(key)),
                          'Give every input a group_by of the same length.');
    ELSIF cardinality(group_by) > 16 THEN
        PERFORM flow.fail('group_by has more than 16 entries', 'Use fewer.', 'too_many_columns');
    END IF;

    FOR e IN SELECT g.expression, key -> (g.place::int - 1) AS target, t.*
             FROM unnest(group_by) WITH ORDINALITY g (expression, place),
                  flow.expression_type(p.owner, path, flow.stream_type(p, stream), g.expression) t
             ORDER BY g.place
    LOOP
        IF key IS NULL THEN
            own_key := own_key || flow.key_column(e.expression, e.type, e.typmod, e.collation_id);
        ELSIF NOT flow.can_assign(e.type, (e.target ->> 'type')::regtype) THEN
            PERFORM flow.fail(format('key "%s" of input "%s" is of type %s, but key column "%s" is '
                                     'of type %s', e.expression, stream, e.type,
                                     e.target ->> 'name', e.target ->> 'type'),
                              'Cast it in group_by, or change the column.', 'datatype_mismatch');
        END IF;
    END LOOP;
    RETURN coalesce(key, own_key);
END $$;

CREATE FUNCTION flow.compile_outputs(p flow.pipeline_status, outputs text[], whole boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    plans jsonb := '[]';
    stream text;
    row_type regtype;
BEGIN
    FOREACH stream IN ARRAY outputs LOOP
        PERFORM flow.check_name('stream', stream);
        IF p.spec -> 'sources' ? stream OR cardinality(flow.writers_of(p.spec, stream)) > 1
           OR cardinality(array_positions(outputs, stream)) > 1 THEN
            PERFORM flow.fail(format('stream "%s" is written twice', stream),
                              'A stream has one source or computation. Give this output another name.',
                              'duplicate_object');
        END IF;

        row_type := flow.stream_type(p, stream);
        IF row_type IS NULL AND whole THEN
            PERFORM flow.fail(format('output "%s" has no row type', stream),
                              'Create a table or type of that name, or call flow.add_stream().',
                              'undefined_object');
        END IF;
        plans := plans || flow.output_plan(p, stream, row_type, NULL);
    END LOOP;
    RETURN plans;
END $$;

-- With no handler, an input's rows go to the only output.
CREATE FUNCTION flow.check_passthrough(p flow.pipeline_status, computation jsonb, stream text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    outputs text[] := flow.texts(computation -> 'outputs');
    target regclass := flow.relation_of(flow.stream_type(p, outputs[1]));
BEGIN
    IF cardinality(outputs) <> 1 OR computation ?| '{state, on_timer}' THEN
        PERFORM flow.fail(format('input "%s" has no handler', stream),
                          'Name a function in on_message. With none, a computation passes its '
                          'messages to a single output, and has no state or timers.');
    END IF;
    PERFORM flow.check_assignable(name, type, target, target IS NOT NULL)
    FROM flow.columns(flow.relation_of(flow.stream_type(p, stream)));
END $$;

CREATE FUNCTION flow.check_computation_options(computation jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    inputs text[] := flow.texts(computation -> 'inputs');
BEGIN
    PERFORM flow.check_choice('timers', computation ->> 'timers', '{event_time, system_time, real_time}');
    PERFORM flow.check_choice('in_order', computation ->> 'in_order', '{true, false}');
    PERFORM flow.check_parameters(computation);
    PERFORM flow.check_name('stream', stream) FROM unnest(inputs) stream;

    IF (computation -> 'partitions')::int NOT BETWEEN 1 AND 256 THEN
        PERFORM flow.fail(format('partitions cannot be %s', computation -> 'partitions'),
                          'Give a number from 1 to 256.');
    ELSIF computation ->> 'timers' <> 'event_time' AND NOT computation ? 'on_timer' THEN
        PERFORM flow.fail('it has a clock for timers, but no on_timer', 'Name the timers'' handler.');
    ELSIF cardinality(inputs) > (SELECT count(DISTINCT stream) FROM unnest(inputs) stream) THEN
        PERFORM flow.fail('an input is listed twice', 'List each once.', 'duplicate_object');
    END IF;
END $$;

CREATE FUNCTION flow.input_plan(p flow.pipeline_status, stream text, group_by text[], handler text)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_strip_nulls(jsonb_build_object(
        'stream', stream,
        'row_type', flow.stream_type(p, stream)::text,
        'group_by', group_by,
        'on_message', handler,
        'follows_clock', flow.follows_clock(p.spec -> 'sources' -> stream)));
END $$;

CREATE FUNCTION flow.compile_computation(p flow.pipeline_status, name text, whole boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    computation jsonb := p.spec -> 'computations' -> name;
    path text := flow.search_path(computation);
    state regclass;
    key jsonb;
    inputs jsonb := '[]';
    input record;
    row_type regtype;
    handler text;
    one_key boolean;
BEGIN
    PERFORM flow.check_computation_options(computation);
    IF computation ? 'state' THEN
        state := flow.check_state_table(p, name);
    END IF;

    FOR input IN SELECT * FROM flow.inputs_of(p.spec, name) LOOP
        IF array_position(input.group_by, NULL) IS NOT NULL THEN
            PERFORM flow.fail('group_by has a NULL', 'List columns or expressions.');
        ELSIF flow.writers_of(p.spec, input.stream) <> '{}' AND NOT p.spec -> 'sources' ? input.stream THEN
            PERFORM flow.fail(format('input "%s" is the output of a computation', input.stream),
                              'A computation reads sources. Sink that stream to a table or queue, '
                              'and add a source for it.', 'feature_not_supported');
        ELSIF whole THEN
            PERFORM flow.check_written(p.spec, input.stream);
        END IF;
        IF key IS NULL AND state IS NOT NULL THEN
            key := flow.state_key(state, input.group_by);
        END IF;

        row_type := flow.stream_type(p, input.stream);
        CONTINUE WHEN row_type IS NULL;
        key := flow.match_key(p, path, input.stream, input.group_by, key);

        handler := NULL;
        IF input.on_message IS NOT NULL THEN
            handler := flow.choose_handler(p.owner, input.on_message, row_type, flow.row_type_of(state));
        ELSIF whole THEN
            PERFORM flow.check_passthrough(p, computation, input.stream);
        END IF;
        inputs := inputs || flow.input_plan(p, input.stream, input.group_by, handler);
    END LOOP;

    one_key := key = '[]' AND computation ?| '{state, on_timer}';
    IF inputs = '[]' AND whole THEN
        PERFORM flow.fail('it has no input', 'List the streams that it reads in "inputs".');
    ELSIF one_key AND (computation -> 'partitions')::int > 1 THEN
        PERFORM flow.fail('with no group_by it has one key, and so one partition',
                          'Give group_by, or leave "partitions" out.');
    END IF;

    handler := NULL;
    IF computation ? 'on_timer' THEN
        handler := flow.choose_handler(p.owner, computation ->> 'on_timer', NULL, flow.row_type_of(state));
    END IF;

    RETURN jsonb_build_object('parameters', (p.spec -> 'parameters') || coalesce(computation -> 'parameters', '{}'))
        || jsonb_strip_nulls(jsonb_build_object(
            'search_path', path,
            'inputs', inputs,
            'outputs', flow.compile_outputs(p, flow.texts(computation -> 'outputs'), whole),
            'key', key,
            'spread', key = '[]' AND NOT one_key,
            'state', state::text,
            'on_timer', handler,
            'timers', CASE WHEN handler IS NOT NULL THEN computation -> 'timers' END,
            'in_order', computation -> 'in_order',
            'partitions', coalesce(
                (computation -> 'partitions')::int,
                CASE WHEN key = '[]' THEN 1 END,
                (SELECT (t.plan -> 'partitions')::int FROM flow.part t
                 WHERE t.pipeline = p.id AND t.name = compile_computation.name),
                p.workers)));
END $$;
