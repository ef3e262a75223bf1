-- The validator: windows.  Each is compiled as a computation, and then given what it stores.

-- A size or slide, in the units that the calendar tells apart.
CREATE FUNCTION flow.window_length(definition jsonb, argument text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    length interval := definition ->> argument;
    months int := extract(year FROM length) * 12 + extract(month FROM length);
    days int := extract(day FROM length);
    rest bigint := extract(epoch FROM length - make_interval(0, months, 0, days)) * 1e6;
BEGIN
    PERFORM flow.span(definition, argument, '1 us');
    IF least(months, days, rest) < 0 OR (months > 0 AND (days, rest) <> (0, 0)) THEN
        PERFORM flow.fail(format('%s cannot be %s', argument, length),
                          'Give whole months, or a length with no months and no negative part.');
    END IF;
    RETURN jsonb_build_object('months', months, 'days', days, 'time', rest);
END $$;

-- An offset is refused, as its sign would be read the POSIX way.
CREATE FUNCTION flow.check_time_zone(zone text) RETURNS void LANGUAGE plpgsql SET timezone = 'UTC' AS $$
DECLARE
    before text := current_setting('timezone');
BEGIN
    IF zone IS NULL OR zone !~* '^[a-z_-]+(/|$)' THEN
        RAISE invalid_parameter_value;
    END IF;
    PERFORM set_config('timezone', zone, true), set_config('timezone', before, true);
EXCEPTION WHEN invalid_parameter_value THEN
    PERFORM flow.fail(format('time_zone cannot be %s', quote_nullable(zone)),
                      'Give the name of a place, such as ''Europe/Berlin''.');
END $$;

-- Where its windows start and end, and when they close.
CREATE FUNCTION flow.window_shape(definition jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    hopping jsonb := jsonb_build_object('slide', definition -> 'size') || definition;
    size interval := hopping ->> 'size';
    slide interval := hopping ->> 'slide';
    shape jsonb := jsonb_build_object('lateness', flow.span(definition, 'allowed_lateness', '0'));
BEGIN
    IF NOT definition ?& '{allowed_lateness, early}' THEN
        PERFORM flow.fail('allowed_lateness and early cannot be NULL', 'Leave them out for their defaults.');
    ELSIF (definition ? 'size') = (definition ? 'gap') OR definition ?& '{gap, slide}' THEN
        PERFORM flow.fail('it needs either a size or a gap',
                          'Give size for tumbling windows, size and slide for hopping ones, '
                          'or gap for sessions.');
    ELSIF definition ? 'gap' AND (definition -> 'early')::boolean THEN
        PERFORM flow.fail('sessions cannot be early, as their start and end are not known',
                          'Leave "early" out.');
    ELSIF definition ? 'gap' AND definition ->> 'time_zone' <> 'UTC' THEN
        PERFORM flow.fail('sessions have no time zone', 'Leave time_zone out.');
    ELSIF definition ? 'gap' THEN
        RETURN shape || jsonb_build_object('gap', flow.span(definition, 'gap', '1 us'));
    END IF;

    PERFORM flow.check_time_zone(definition ->> 'time_zone');
    shape := shape || flow.pick(definition, 'time_zone')
          || jsonb_build_object('size', flow.window_length(hopping, 'size'),
                                'slide', flow.window_length(hopping, 'slide'));
    IF slide > size OR (shape -> 'size' -> 'months' <> '0' AND shape -> 'slide' -> 'months' = '0'
                        AND slide > (shape -> 'size' -> 'months')::int * interval '28 days')
       OR (shape -> 'slide' -> 'time' = '0' AND shape -> 'size' -> 'time' <> '0'
           AND size < slide + interval '1 day' AND definition ->> 'time_zone' <> 'UTC') THEN
        PERFORM flow.fail(format('a slide of %s with a size of %s would leave rows out', slide, size),
                          'The size is a window''s length. Give a shorter slide.');
    ELSIF shape -> 'slide' -> (CASE shape -> 'size' -> 'months' WHEN '0' THEN 'months' ELSE 'time' END) <> '0'
    THEN
        PERFORM flow.fail(format('a size of %s cannot have a slide of %s', size, slide),
                          'Months can slide by months or days. Any other size can slide by days or less.');
    ELSIF extract(epoch FROM size) / extract(epoch FROM slide) > 100000 THEN
        PERFORM flow.fail('each row would be in more than 100000 windows', 'Give a longer slide.',
                          'program_limit_exceeded');
    END IF;
    RETURN shape;
END $$;

-- Its group_by without the "AS name" that an entry may end in.
CREATE FUNCTION flow.window_keys(definition jsonb, row_type regtype) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT CASE WHEN entry = ANY (flow.column_names(flow.relation_of(row_type))) THEN entry
                    ELSE regexp_replace(entry, '\s+as\s+(\w+|"([^"]|"")+")\s*$', '', 'i') END
        FROM unnest(flow.texts(definition -> 'group_by')) entry));
END $$;

-- Empty while the input has no row type.  The role is output, partial or kept.
CREATE FUNCTION flow.columns_of_window(p flow.pipeline_status, definition jsonb)
RETURNS TABLE (name text, type regtype, typmod int, collation_id regcollation, role text, place bigint)
BEGIN ATOMIC
    SELECT c.*
    FROM flow.stream_type(p, definition ->> 'input') row_type,
         flow.window_columns(p.owner, flow.search_path(definition), row_type, jsonb_build_object(
             'aggregates', definition -> 'aggregates', 'group_by', flow.window_keys(definition, row_type),
             'named_keys', flow.texts(definition -> 'group_by'))) WITH ORDINALITY c;
END;

-- What a stream has that a window would count as new rows, and what to do then; or NULL.
CREATE FUNCTION flow.repeats_rows(spec jsonb, stream text) RETURNS text[] IMMUTABLE
BEGIN ATOMIC
    WITH RECURSIVE passed (name) AS (
        SELECT stream
        UNION
        SELECT i.stream FROM passed, flow.inputs_of(spec, flow.writer_of(spec, name)) i
        WHERE i.on_message IS NULL AND NOT spec -> 'windows' ? name)
    SELECT CASE WHEN spec -> 'windows' ? name
                THEN ARRAY[format('the running values of window "%s"', name),
                           'Read a window that is not early.']
                ELSE ARRAY[format('the updates and deletes of source "%s"', name),
                           'Add a second source without "changes", or keep the totals in a computation '
                           'that uses flow.operation() and flow.old_row().'] END
    FROM passed
    WHERE spec -> 'windows' -> name -> 'early' = 'true' OR spec -> 'sources' -> name -> 'changes' = 'true';
END;

CREATE FUNCTION flow.check_window_output(p flow.pipeline_status, window_name text, whole boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    row_type regtype := flow.stream_type(p, window_name);
    c record;
BEGIN
    IF obj_description(row_type, 'pg_type') ^@ flow.window_type_comment('')
       AND NOT flow.is_window_type(p, row_type) AND NOT p.spec -> 'streams' ? window_name THEN
        PERFORM flow.fail(format('type %s is that of another pipeline''s window', row_type),
                          'Give this window another name.', 'duplicate_object');
    END IF;

    FOR c IN SELECT *, count(*) OVER (PARTITION BY role, name) AS namesakes
             FROM flow.columns_of_window(p, p.spec -> 'windows' -> window_name)
             WHERE role <> 'partial' ORDER BY place
    LOOP
        IF c.role = 'output' AND (c.name = '?column?' OR c.namesakes > 1) THEN
            PERFORM flow.fail(CASE c.name WHEN '?column?' THEN 'one of its columns has no name'
                                          ELSE format('it has two columns named "%s"', c.name) END,
                              'Name each key and aggregate with AS.', 'duplicate_column');
        ELSIF (SELECT typtype = 'p' FROM pg_type WHERE oid = c.type) THEN
            PERFORM flow.fail(format('%s is of type %s',
                                     CASE c.role WHEN 'kept' THEN 'an aggregate''s argument' ELSE c.name END,
                                     c.type), 'Cast it to a named type.',
                              'datatype_mismatch');
        END IF;
        PERFORM flow.check_assignable(c.name, c.type, flow.relation_of(row_type), true)
        WHERE c.role = 'output' AND row_type IS NOT NULL AND (whole OR NOT flow.is_window_type(p, row_type));
    END LOOP;
END $$;

-- Its timer streams.  The tables of its panes go with the first.
CREATE FUNCTION flow.window_timers(p flow.pipeline_status, window_name text, shape jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    definition jsonb := p.spec -> 'windows' -> window_name;
    timers jsonb;
BEGIN
    SELECT jsonb_build_array(jsonb_build_object(
               'name', 'window_end', 'delay', shape -> 'lateness', 'aggregates', definition -> 'aggregates',
               'stores', md5(regexp_replace(string_agg(name, '' ORDER BY place), ':location -?\d+', '', 'g')),
               'layout', shape || flow.pick(definition, 'input', 'group_by'),
               'partials', jsonb_agg(stored ORDER BY place) FILTER (WHERE role = 'partial'),
               'kept', jsonb_agg(stored ORDER BY place) FILTER (WHERE role = 'kept')))
    INTO timers
    FROM flow.columns_of_window(p, definition), format_type(flow.base_type(type), -1) stored
    WHERE role <> 'output';

    IF shape ? 'gap' THEN
        timers := timers || jsonb_build_object(
            'name', 'session_end', 'delay', (shape -> 'lateness')::bigint + (shape -> 'gap')::bigint);
    END IF;
    RETURN jsonb_strip_nulls(flow.name_timer_parts(window_name, (
        SELECT jsonb_agg(t || '{"clock": "event_time"}') FROM jsonb_array_elements(timers) t)));
END $$;

CREATE FUNCTION flow.compile_window(p flow.pipeline_status, window_name text, whole boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    definition jsonb := p.spec -> 'windows' -> window_name;
    input text := definition ->> 'input';
    repeated text[] := flow.repeats_rows(p.spec, input);
    shape jsonb;
    plan jsonb;
BEGIN
    IF input IS NULL OR coalesce(definition ->> 'aggregates', '') !~ '\S' THEN
        PERFORM flow.fail('it needs an input and aggregates',
                          'Name a stream, and give a select list such as ''count(*) AS n''.');
    ELSIF repeated IS NOT NULL THEN
        PERFORM flow.fail(format('it would count %s as new rows', repeated[1]), repeated[2],
                          'feature_not_supported');
    ELSIF p.spec -> 'streams' -> window_name ? 'depends_on' THEN
        PERFORM flow.fail('its stream depends on its input', 'Leave depends_on out of flow.add_stream().');
    END IF;
    shape := flow.window_shape(definition);

    p.spec := jsonb_set(p.spec, ARRAY['computations', window_name, 'group_by'],
                        flow.window_keys(definition, flow.stream_type(p, input)));
    plan := flow.compile_computation(p, window_name, whole);
    PERFORM flow.check_window_output(p, window_name, whole);

    RETURN jsonb_set(plan, '{outputs, 0, depends_on}', to_jsonb(ARRAY[input, 'window_end']))
        || jsonb_build_object(
            'window', shape || flow.pick(definition, 'aggregates', 'early'),
            'timers', flow.window_timers(p, window_name, shape),
            'key', ARRAY(SELECT k || jsonb_build_object('name', c.name)
                         FROM jsonb_array_elements(plan -> 'key') WITH ORDINALITY e (k, place)
                         JOIN flow.columns_of_window(p, definition) c USING (place) ORDER BY place));
END $$;
