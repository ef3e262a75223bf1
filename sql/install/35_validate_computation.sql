-- The validator: computations.

CREATE FUNCTION flow.compile_outputs(p flow.pipeline_status, name text, ports text[], whole boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    computation jsonb := p.spec -> 'computations' -> name;
    plans jsonb := '[]';
    stream text;
    row_type regtype;
    depends_on text[];
BEGIN
    FOREACH stream IN ARRAY flow.texts(computation -> 'outputs') LOOP
        PERFORM flow.check_name('stream', stream);
        IF stream = name AND p.spec -> 'sources' ? stream THEN
            PERFORM flow.fail('an output has the source''s own name',
                              'That names the rows which its handler gets. Rename one of them.',
                              'duplicate_object');
        ELSIF p.spec -> 'sources' ? stream OR jsonb_array_length(p.spec -> 'writers' -> stream) > 1 THEN
            PERFORM flow.fail(format('stream "%s" is written twice', stream),
                              'A stream has one source or computation. Give this output another name.',
                              'duplicate_object');
        ELSIF stream = ANY (ports) THEN
            PERFORM flow.fail(format('it reads its own output "%s"', stream),
                              'Use a timer to call a key again, or a second computation.');
        END IF;

        row_type := flow.stream_type(p, stream);
        IF row_type IS NULL AND whole THEN
            PERFORM flow.fail(format('output "%s" has no row type', stream),
                              'Create a table or type of that name, or call flow.add_stream().',
                              'undefined_object');
        END IF;
        PERFORM flow.check_source_time(p, p.spec -> 'sources' -> name, row_type)
        WHERE computation ? 'event_time';

        depends_on := flow.texts(coalesce(p.spec -> 'streams' -> stream -> 'depends_on', to_jsonb(ports)));
        IF whole AND (depends_on = '{}' OR NOT depends_on <@ ports) THEN
            PERFORM flow.fail(format('output "%s" cannot depend on (%s)', stream,
                                     array_to_string(depends_on, ', ')),
                              format('List some of these in depends_on: %s.', flow.list(ports))
                              || CASE WHEN computation ->> 'mode' = 'swift'
                                      THEN ' Swift emits only for messages.' ELSE '' END);
        END IF;
        plans := plans || (flow.output_plan(p, stream, row_type, NULL) || jsonb_build_object(
            'depends_on', depends_on,
            'logged', flow.is_logged(p.spec, stream),
            'fused', ARRAY(SELECT reader FROM jsonb_array_elements_text(p.spec -> 'readers' -> stream) reader
                           WHERE flow.is_fused(p.spec, reader))));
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
    ELSIF p.spec -> 'sources' -> stream -> 'changes' = 'true' THEN
        PERFORM flow.fail(format('it would pass on the updates and deletes of "%s" as new rows', stream),
                          'Name a function in on_message, which can call flow.operation().');
    END IF;
    PERFORM flow.check_assignable(name, type, target, target IS NOT NULL)
    FROM flow.columns(flow.relation_of(flow.stream_type(p, stream)));
END $$;

CREATE FUNCTION flow.check_computation_options(computation jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    inputs text[] := flow.texts(computation -> 'inputs');
BEGIN
    PERFORM flow.check_choice('mode', computation ->> 'mode', '{transform, swift}');
    PERFORM flow.check_choice('timers', computation ->> 'timers', '{event_time, system_time, real_time}');
    PERFORM flow.check_choice('in_order', computation ->> 'in_order', '{true, false}');
    PERFORM flow.check_choice('processing_mode', computation ->> 'processing_mode',
                              '{exactly_once, at_least_once}');
    PERFORM flow.check_parameters(computation), flow.check_on_error(computation);
    PERFORM flow.check_name('stream', stream) FROM unnest(inputs) stream;

    IF (computation -> 'partitions')::int NOT BETWEEN 1 AND 256 THEN
        PERFORM flow.fail(format('partitions cannot be %s', computation -> 'partitions'),
                          'Give a number from 1 to 256.');
    ELSIF (computation -> 'partitions')::int > 1 AND computation ? 'event_time' THEN
        PERFORM flow.fail('its handler sets its watermark, so it has one partition',
                          'Leave "partitions" out.');
    ELSIF computation ->> 'timers' <> 'event_time' AND NOT computation ?| '{on_timer, state_ttl}' THEN
        PERFORM flow.fail('it has a clock for timers, but no on_timer', 'Name the timers'' handler.');
    ELSIF cardinality(inputs) > (SELECT count(DISTINCT stream) FROM unnest(inputs) stream) THEN
        PERFORM flow.fail('an input is listed twice', 'List each once.', 'duplicate_object');
    ELSIF computation ?| '{on_visit, state_ttl}' AND NOT computation ? 'state' THEN
        PERFORM flow.fail('on_visit and state_ttl need a state', 'Name a table in "state".');
    ELSIF computation ? 'visit_every' AND NOT computation ? 'on_visit' THEN
        PERFORM flow.fail('it has visit_every, but no on_visit', 'Name the visits'' handler.');
    ELSIF computation ? 'on_sync' AND computation ->> 'mode' = 'swift' THEN
        PERFORM flow.fail('Swift has no on_sync', 'Use mode => ''transform''.');
    END IF;
END $$;

-- Each reader of a throttled source is given the whole rate.
CREATE FUNCTION flow.input_plan(p flow.pipeline_status, reader text, stream text, group_by text[])
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    throttler text := p.spec -> 'sources' -> stream ->> 'throttler';
BEGIN
    RETURN jsonb_strip_nulls(jsonb_build_object(
        'stream', stream,
        'is_source', p.spec -> 'sources' ? stream,
        'row_type', flow.stream_type(p, stream)::text,
        'group_by', group_by,
        'changes', nullif(p.spec -> 'sources' -> stream -> 'changes', 'false'),
        'sets_aside', flow.sets_aside(p.spec -> 'sources' -> stream),
        'throttler', throttler,
        'throttler_copy', CASE WHEN throttler IS NOT NULL THEN array_position(
            flow.texts(p.spec -> 'readers' -> stream)
                || ARRAY(SELECT key FROM jsonb_each(p.spec -> 'sinks') WHERE value ->> 'stream' = stream),
            reader) - 1 END));
END $$;

-- With several inputs, skip_if is for those that have its columns.
CREATE FUNCTION flow.skip_if_for(p flow.pipeline_status, computation jsonb, row_type regtype,
                                 required boolean)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.check_condition(p, computation, row_type, 'skip_if');
    RETURN computation ->> 'skip_if';
EXCEPTION WHEN undefined_column THEN
    IF required THEN
        RAISE;
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION flow.compile_inputs(p flow.pipeline_status, name text, state regclass, whole boolean,
                                    OUT inputs jsonb, OUT key jsonb)
LANGUAGE plpgsql AS $$
DECLARE
    computation jsonb := p.spec -> 'computations' -> name;
    key_argument text := CASE WHEN p.spec -> 'sources' ? name THEN 'partition_by' ELSE 'group_by' END;
    input record;
    row_type regtype;
    needs_skip_if boolean;
BEGIN
    inputs := '[]';
    FOR input IN SELECT i.*, row_number() OVER () = count(*) OVER () AS is_last
                 FROM flow.inputs_of(p.spec, name) i
    LOOP
        IF array_position(input.group_by, NULL) IS NOT NULL THEN
            PERFORM flow.fail('group_by has a NULL', 'List columns or expressions.');
        ELSIF input.priority NOT BETWEEN -15 AND 15 THEN
            PERFORM flow.fail(format('priority cannot be %s', input.priority),
                              'Give a number from -15 to 15.');
        ELSIF input.priority <> 0 AND (computation -> 'in_order')::boolean THEN
            PERFORM flow.fail('in_order leaves no room for priorities', 'Leave one of them out.');
        ELSIF p.spec -> 'sources' -> input.stream ? 'on_message' AND input.stream <> name THEN
            PERFORM flow.fail(format('source "%s" has a handler', input.stream), 'Read one of its outputs.');
        ELSIF whole THEN
            PERFORM flow.check_written(p.spec, input.stream);
        END IF;
        IF key IS NULL AND state IS NOT NULL THEN
            key := flow.state_key(state, input.group_by, key_argument);
        END IF;

        row_type := flow.stream_type(p, input.stream);
        IF row_type IS NULL AND whole THEN
            PERFORM flow.fail(format('input "%s" has no row type', input.stream),
                              'Create a table or type of that name, or call flow.add_stream().',
                              'undefined_object');
        END IF;
        CONTINUE WHEN row_type IS NULL;
        key := flow.match_key(p, computation, input.stream, input.group_by, key);
        IF input.on_message IS NULL AND whole AND NOT p.spec -> 'windows' ? name THEN
            PERFORM flow.check_passthrough(p, computation, input.stream);
        END IF;

        needs_skip_if := (whole OR p.state <> 'unknown') AND input.is_last AND NOT inputs @? '$[*].skip_if';
        inputs := inputs || jsonb_strip_nulls(
            flow.input_plan(p, name, input.stream, input.group_by) || jsonb_build_object(
                'priority', nullif(input.priority, 0),
                'skip_if', flow.skip_if_for(p, computation, row_type, needs_skip_if),
                'on_message', flow.choose_handler(p, computation, input.on_message,
                                                  format('input "%s"', input.stream), row_type, state)));
    END LOOP;

    -- With only visits, the state says what the key is.
    IF key IS NULL AND state IS NOT NULL THEN
        key := flow.state_key(state, flow.primary_key(state), 'group_by');
    END IF;
END $$;

CREATE FUNCTION flow.name_timer_parts(name text, plans jsonb) RETURNS jsonb IMMUTABLE
    RETURN to_jsonb(ARRAY(
        SELECT plan || jsonb_build_object('computation', name,
                                          'part', format('%s/%s', to_jsonb(name), plan -> 'name'))
        FROM jsonb_array_elements(plans) plan));

CREATE FUNCTION flow.compile_timers(p flow.pipeline_status, name text, state regclass, whole boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    computation jsonb := p.spec -> 'computations' -> name;
    inputs text[] := ARRAY(SELECT stream FROM flow.inputs_of(p.spec, name));
    plans jsonb := '[]';
    t record;
BEGIN
    FOR t IN SELECT s.*, count(*) OVER () AS count FROM flow.timer_streams_of(p.spec, name) s LOOP
        PERFORM flow.check_choice('timers', t.definition ->> 'timers',
                                  '{event_time, system_time, real_time}');
        IF t.stream = ANY (inputs || flow.texts(computation -> 'outputs') || '{visits, state_ttl}')
           OR plans @> jsonb_build_array(jsonb_build_object('name', t.stream)) THEN
            PERFORM flow.fail(format('timer stream "%s" has the name of another of its streams', t.stream),
                              'Rename one of them.', 'duplicate_object');
        ELSIF NOT t.definition ? 'on_timer' AND computation -> 'companion' IS DISTINCT FROM 'true' THEN
            PERFORM flow.fail(format('timer stream "%s" has no handler', t.stream),
                              'Name a function in on_timer.');
        ELSIF t.definition ? 'streams' AND t.definition ->> 'timers' = 'real_time' THEN
            PERFORM flow.fail(format('timer stream "%s" follows the wall clock', t.stream),
                              'Leave "streams" out.');
        ELSIF t.definition ? 'streams' AND t.definition ->> 'timers' = 'event_time'
              AND (computation -> 'in_order')::boolean THEN
            PERFORM flow.fail(format('in_order makes timer stream "%s" follow all the inputs', t.stream),
                              'Leave "streams" out.');
        ELSIF whole AND (t.definition -> 'streams' = '[]'
                         OR NOT flow.texts(t.definition -> 'streams') <@ inputs) THEN
            PERFORM flow.fail(format('timer stream "%s" cannot follow %s', t.stream,
                                     t.definition -> 'streams'),
                              format('List some of the inputs: %s. To fire after another timer stream, '
                                     'give a delay.', flow.list(inputs)));
        END IF;

        plans := plans || jsonb_strip_nulls(jsonb_build_object(
            'name', t.stream, 'clock', t.definition -> 'timers', 'streams', t.definition -> 'streams',
            'delay', flow.span(t.definition, 'delay', '0'), 'is_default', t.stream = 'timers' OR t.count = 1,
            'companion', nullif(computation -> 'companion', 'false'),
            'on_timer', flow.choose_handler(p, computation, t.definition ->> 'on_timer',
                                            'on_timer', NULL, state)));
    END LOOP;

    -- state_ttl is a timer at the last touch, in a stream with that delay and no handler.
    IF computation ? 'state_ttl' THEN
        plans := plans || jsonb_build_object('name', 'state_ttl', 'clock', computation -> 'timers',
                                             'delay', flow.span(computation, 'state_ttl', '1 ms'));
    END IF;
    RETURN flow.name_timer_parts(name, plans);
END $$;

-- What a job needs to know of the graph before it.
CREATE FUNCTION flow.upstream_plan(spec jsonb, inputs jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT jsonb_build_object(
                'depth', coalesce(max((node -> 'depth')::int), 0),
                'delay', coalesce(max((node -> 'delay')::bigint), 0),
                'origins', coalesce(jsonb_agg(DISTINCT origin) FILTER (WHERE origin IS NOT NULL), '[]'),
                'follows_clock', coalesce(bool_or(flow.follows_clock(spec -> 'sources' -> origin)), false))
            FROM jsonb_array_elements(inputs) i, coalesce(spec -> 'graph' -> (i ->> 'stream')) node
            LEFT JOIN jsonb_array_elements_text(node -> 'origins') origin ON true);
END $$;

CREATE FUNCTION flow.compile_computation(p flow.pipeline_status, name text, whole boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    computation jsonb := p.spec -> 'computations' -> name;
    is_swift boolean := computation ->> 'mode' = 'swift';
    state regclass;
    compiled record;
    timers jsonb;
    ports text[];
    one_key boolean;
    key_may_vary boolean;
BEGIN
    PERFORM flow.check_computation_options(computation);
    IF computation ? 'state' THEN
        state := flow.check_state_table(p, name);
    END IF;
    compiled := flow.compile_inputs(p, name, state, whole);
    timers := flow.compile_timers(p, name, state, whole);
    one_key := compiled.key = '[]' AND (state IS NOT NULL OR timers <> '[]' OR p.spec -> 'windows' ? name);
    key_may_vary := flow.needs_one_partition(p, computation, compiled.inputs);

    -- The streams that may emit.
    ports := ARRAY(SELECT stream FROM flow.inputs_of(p.spec, name)
                   UNION ALL SELECT stream FROM flow.timer_streams_of(p.spec, name) WHERE NOT is_swift
                   UNION ALL SELECT 'visits' WHERE computation ? 'on_visit' AND NOT is_swift);

    IF whole AND compiled.inputs = '[]' AND NOT computation ? 'on_visit' THEN
        PERFORM flow.fail('it has no input', 'List the streams that it reads in "inputs".');
    ELSIF one_key AND (computation -> 'partitions')::int > 1 THEN
        PERFORM flow.fail('with no group_by it has one key, and so one partition',
                          'Give group_by, or leave "partitions" out.');
    ELSIF p.spec -> 'sources' ? name AND compiled.key = '[]' AND (computation -> 'partitions')::int > 1 THEN
        PERFORM flow.fail('with no partition_by its rows have one order, and so one partition',
                          'Give partition_by, or leave "partitions" out.');
    ELSIF key_may_vary AND (computation -> 'partitions')::int > 1 THEN
        PERFORM flow.fail('with dead letters, and a key that is not immutable, it has one partition',
                          'Declare the key''s functions IMMUTABLE if they are, or leave "partitions" out.');
    ELSIF computation ? 'on_visit' AND compiled.inputs @> '[{"stream": "visits"}]' THEN
        PERFORM flow.fail('its visits and an input are both named "visits"', 'Rename that stream.',
                          'duplicate_object');
    ELSIF whole AND (computation -> 'in_order')::boolean AND flow.is_in_cycle(p.spec, name) THEN
        PERFORM flow.fail('it is in a cycle, so it cannot be in_order',
                          'It would wait for the answers to the messages that it holds. Leave in_order out.');
    ELSIF whole THEN
        PERFORM flow.check_throttler(p.spec, computation ->> 'throttler');
    END IF;

    RETURN flow.upstream_plan(p.spec, compiled.inputs)
        || jsonb_build_object('parameters',
                              (p.spec -> 'parameters') || coalesce(computation -> 'parameters', '{}'))
        || flow.pick(computation, 'in_order', 'throttler', 'event_time')
        || jsonb_strip_nulls(jsonb_build_object(
            'search_path', flow.search_path(computation),
            'swift', is_swift,
            'companion', nullif(computation -> 'companion', 'false'),
            'sets_aside', flow.sets_aside(computation),
            'host', CASE WHEN whole THEN nullif(flow.host_of(p.spec, name), name) END,
            'inputs', compiled.inputs,
            'outputs', flow.compile_outputs(p, name, ports, whole),
            'key', compiled.key,
            'spread', compiled.key = '[]' AND NOT one_key,
            'state', state::text,
            'timers', timers,
            'on_visit', flow.choose_handler(p, computation, computation ->> 'on_visit',
                                            'on_visit', NULL, state),
            'visit_every', CASE WHEN computation ? 'on_visit'
                                THEN flow.span('{"visit_every": "1 day"}' || computation,
                                               'visit_every', '1 ms') END,
            'on_init', flow.choose_hook(p, computation, 'on_init'),
            'on_sync', flow.choose_hook(p, computation, 'on_sync'),
            'settings', flow.epoch_limits((p.spec -> 'settings') || computation)
                        || jsonb_build_object('at_least_once',
                                              computation ->> 'processing_mode' = 'at_least_once'),
            'partitions', coalesce((computation -> 'partitions')::int,
                                   CASE WHEN compiled.key = '[]' OR p.spec -> 'sources' ? name OR key_may_vary
                                        THEN 1 END,
                                   (p.spec -> 'workers')::int)));
END $$;
