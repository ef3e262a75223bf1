-- The spec as a whole, and the settings that flow.configure() lays over it.

-- The fields of each kind of object in a spec, with their JSON types and defaults.
CREATE FUNCTION flow.fields(kind text) RETURNS TABLE (field text, type text, by_default jsonb) IMMUTABLE
BEGIN ATOMIC
    SELECT unnest(fields::text[]), type, by_default::jsonb
    FROM (VALUES
        ('{pipeline}', '{workers}', 'integer', '2'),
        ('{pipeline}', '{parameters, settings, part_settings}', 'object', '{}'),
        ('{pipeline}', '{streams, sources, computations, windows, sinks, throttlers}', 'object', '{}'),
        ('{pipeline}', '{inputs, timer_streams}', 'object', '{}'),
        ('{source, computation, window, sink}', '{search_path}', 'array of strings', NULL),
        ('{stream, source}', '{row_type}', 'string', NULL),
        ('{stream}', '{depends_on}', 'array of strings', NULL),
        ('{source}', '{from_table, from_query, rescan_every}', 'string', NULL),
        ('{source}', '{event_time, out_of_orderness, idle_timeout, max_drift}', 'string', NULL),
        ('{source}', '{backfill}', 'boolean', 'true'),
        ('{source}', '{finite, changes}', 'boolean', 'false'),
        ('{source}', '{backfill_where, on_truncate, dedup_window}', 'string', NULL),
        ('{source}', '{retention}', 'string', '"00:00:00"'),
        ('{source}', '{partition_by, dedup_by}', 'array of strings', NULL),
        ('{source, computation}', '{skip_if, throttler, state, on_init, on_sync}', 'string', NULL),
        ('{source, computation}', '{outputs}', 'array of strings', NULL),
        ('{source, computation}', '{mode}', 'string', '"transform"'),
        ('{source, computation}', '{parameters}', 'object', NULL),
        ('{source, computation}', '{companion}', 'boolean', 'false'),
        ('{source, computation, window}', '{on_error}', 'string', '"retry"'),
        ('{source, computation, input}', '{on_message}', 'string', NULL),
        ('{computation}', '{inputs}', 'array of strings', NULL),
        ('{computation}', '{on_visit, state_ttl, visit_every}', 'string', NULL),
        ('{computation}', '{in_order}', 'boolean', 'false'),
        ('{computation, window}', '{partitions}', 'integer', NULL),
        ('{computation, sink}', '{processing_mode}', 'string', '"exactly_once"'),
        ('{computation, window, input}', '{group_by}', 'array of strings', NULL),
        ('{computation, timer_stream}', '{on_timer}', 'string', NULL),
        ('{computation, timer_stream}', '{timers}', 'string', '"event_time"'),
        ('{window}', '{input, aggregates, size, slide, gap, skip_if}', 'string', NULL),
        ('{window}', '{allowed_lateness}', 'string', '"00:00:00"'),
        ('{window}', '{time_zone}', 'string', '"UTC"'),
        ('{window}', '{early}', 'boolean', 'false'),
        ('{input}', '{priority}', 'integer', '0'),
        ('{timer_stream}', '{streams}', 'array of strings', NULL),
        ('{timer_stream}', '{delay}', 'string', '"00:00:00"'),
        ('{sink}', '{stream, to_table, on_error}', 'string', NULL),
        ('{source, sink}', '{connector}', 'string', NULL),
        ('{source, sink}', '{options}', 'object', NULL),
        ('{sink}', '{mode}', 'string', '"append"'),
        ('{throttler}', '{rate, burst}', 'number', NULL)
    ) f (kinds, fields, type, by_default)
    WHERE kind = ANY (kinds::text[]);
END;

-- An object of a spec with its defaults, if it has only the fields of its kind.
CREATE FUNCTION flow.check_fields(kind text, what text, object jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(object) IS DISTINCT FROM 'object' THEN
        PERFORM flow.fail(format('%s must be a JSON object', what), 'See flow.get_spec() for the layout.');
    END IF;
    PERFORM flow.fail(format('%s has an unknown field "%s"', what, key),
                      format('Its fields are: %s.',
                             flow.list(ARRAY(SELECT field FROM flow.fields(kind) ORDER BY 1))))
    FROM jsonb_object_keys(object) key WHERE key NOT IN (SELECT field FROM flow.fields(kind));
    PERFORM flow.fail(format('"%s" of %s must be a JSON %s', key, what, f.type),
                      'See flow.get_spec() for the layout.')
    FROM jsonb_each(object) JOIN flow.fields(kind) f ON f.field = key
    WHERE value <> 'null' AND NOT CASE f.type
        WHEN 'integer' THEN value::text ~ '^-?\d{1,9}$'
        WHEN 'array of strings'
            THEN jsonb_typeof(value) = 'array' AND NOT value @? 'strict $[*] ? (@.type() != "string")'
        ELSE jsonb_typeof(value) = f.type END;

    RETURN (SELECT coalesce(jsonb_object_agg(field, value), '{}')
            FROM flow.fields(kind), coalesce(nullif(object -> field, 'null'), by_default) value
            WHERE value IS NOT NULL);
END $$;

-- The objects of one kind, by name.  "whose" is the pipeline or computation that has them.
CREATE FUNCTION flow.read_section(kind text, whose text, section jsonb, search_path jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(section) <> 'object' THEN
        PERFORM flow.fail(format('"%ss" of %s must be a JSON object', kind, whose),
                          'See flow.get_spec() for the layout.');
    END IF;
    PERFORM flow.check_name(kind, key) FROM jsonb_each(section);
    RETURN (SELECT coalesce(jsonb_object_agg(key, flow.spec_part(kind, key, part)), '{}')
            FROM jsonb_each(section),
                 flow.check_fields(kind, format('%s "%s" of %s', replace(kind, '_', ' '), key, whose),
                                   value) fields,
                 jsonb_concat(jsonb_build_object('search_path', search_path), fields) part);
END $$;

-- A size in kB, a duration in ms, another number, or NULL if it is none.
CREATE FUNCTION flow.setting_number(key text, value jsonb) RETURNS numeric LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN key IN ('parameters', 'skip_if', 'on_error') THEN NULL
                WHEN jsonb_typeof(value) = 'number' THEN value::numeric
                WHEN key = 'cache_size' THEN pg_size_bytes(value #>> '{}') / 1024
                WHEN key IN ('max_epoch_duration', 'handler_timeout')
                    THEN ceil(extract(epoch FROM (value #>> '{}')::interval) * 1000) END;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;

-- Checks settings, and turns sizes and durations into numbers.  A null stays, to take one away.
CREATE FUNCTION flow.read_settings(p flow.pipeline_status, part_name text, settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    limits text[] := '{max_rows_per_epoch, max_epoch_duration, cache_size, handler_timeout}';
    what text := format('"%s" of pipeline "%s"', part_name, p.name);
    allowed text[] := CASE
        WHEN part_name IS NULL THEN '{workers, parameters}' || limits
        WHEN p.spec -> 'throttlers' ? part_name THEN '{rate, burst}'
        WHEN p.spec -> 'computations' ? part_name OR flow.expand(p.spec) -> 'sources' -> part_name ? 'on_message'
            THEN '{partitions, parameters, skip_if, on_error}' || limits
        WHEN p.spec -> 'windows' ? part_name THEN '{partitions, skip_if, on_error}' || limits
        WHEN p.spec -> 'sources' ? part_name THEN '{skip_if, on_error}'
        WHEN p.spec -> 'sinks' ? part_name THEN '{on_error}' END;
    setting record;
    number numeric;
    is_valid boolean;
BEGIN
    IF part_name IS NULL THEN
        what := format('pipeline "%s"', p.name);
    ELSIF allowed IS NULL THEN
        PERFORM flow.fail(format('pipeline "%s" has no part named "%s"', p.name, part_name),
                          'See flow.get_spec() for its parts.', 'undefined_object');
    END IF;
    IF jsonb_typeof(settings) IS DISTINCT FROM 'object' THEN
        PERFORM flow.fail('settings must be a JSON object', 'Write them as {"name": value}.');
    END IF;

    FOR setting IN SELECT key, value, jsonb_typeof(value) AS type FROM jsonb_each(settings) LOOP
        IF setting.key <> ALL (allowed) THEN
            PERFORM flow.fail(format('%s has no setting "%s"', what, setting.key),
                              format('It has: %s.', flow.list(allowed)));
        END IF;
        CONTINUE WHEN setting.type = 'null'
            OR (setting.key, setting.type) IN (('parameters', 'object'), ('skip_if', 'string'))
            OR (setting.key = 'on_error' AND setting.value IN ('"retry"', '"dead_letter"'));

        number := flow.setting_number(setting.key, setting.value);
        IF setting.key = 'cache_size' AND number >= 0 THEN
            number := greatest(number, 64);
        END IF;
        is_valid := CASE WHEN setting.key IN ('rate', 'burst') THEN number > 0
                         WHEN setting.key = 'workers' AND number > 32 THEN false
                         ELSE number = round(number) AND number BETWEEN 1 AND 2147483647 END;
        IF is_valid IS NOT true THEN
            PERFORM flow.fail(
                format('"%s" of %s cannot be %s', setting.key, what, setting.value),
                CASE setting.key WHEN 'parameters' THEN 'Give a JSON object.'
                                 WHEN 'skip_if' THEN 'Give a condition, as a string.'
                                 WHEN 'on_error' THEN 'Give "retry" or "dead_letter".'
                                 WHEN 'handler_timeout' THEN 'Give a time, such as "5 min".'
                                 WHEN 'workers' THEN 'Give a number from 1 to 32.'
                                 WHEN 'cache_size' THEN 'Give a size, such as "64MB".'
                                 WHEN 'max_epoch_duration' THEN 'Give a time, such as "100 ms".'
                                 WHEN 'rate' THEN 'Give a positive number.'
                                 WHEN 'burst' THEN 'Give a positive number.'
                                 ELSE 'Give a positive whole number.' END);
        END IF;
        settings := settings || jsonb_build_object(setting.key, number);
    END LOOP;
    RETURN settings;
END $$;

CREATE FUNCTION flow.without_nulls(object jsonb) RETURNS jsonb IMMUTABLE
    RETURN object - ARRAY(SELECT key FROM jsonb_each(object) WHERE value = 'null');

CREATE FUNCTION flow.change_settings(p flow.pipeline_status, part_name text, settings jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    path text[] := CASE WHEN part_name IS NULL THEN '{settings}' ELSE ARRAY['part_settings', part_name] END;
    before jsonb := p.spec;
BEGIN
    settings := flow.without_nulls(coalesce(p.spec #> path, '{}')
                                   || flow.read_settings(p, part_name, settings));
    p.spec := CASE WHEN settings = '{}' AND part_name IS NOT NULL THEN p.spec #- path
                   ELSE jsonb_set(p.spec, path, settings) END;
    IF p.spec <> before THEN
        PERFORM flow.store_spec(p);
        PERFORM flow.check_part(p, kind, part_name)
        FROM unnest('{source, computation, window, sink, throttler}'::text[]) kind
        WHERE p.spec -> (kind || 's') ? part_name;
    END IF;
END $$;

CREATE FUNCTION flow.replace_spec(p flow.pipeline_status, spec jsonb, search_path jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    before jsonb := p.spec;
    whose text := format('pipeline "%s"', p.name);
    kind text;
    removed flow.part;
BEGIN
    p.spec := flow.check_fields('pipeline', 'the spec of ' || whose, spec);
    PERFORM flow.check_pipeline_options(p.name, p.spec);
    FOREACH kind IN ARRAY '{stream, source, computation, window, sink, throttler}'::text[] LOOP
        p.spec := jsonb_set(p.spec, ARRAY[kind || 's'],
                            flow.read_section(kind, whose, p.spec -> (kind || 's'), search_path));
    END LOOP;
    FOREACH kind IN ARRAY '{input, timer_stream}'::text[] LOOP
        p.spec := jsonb_set(p.spec, ARRAY[kind || 's'], (
            SELECT coalesce(jsonb_object_agg(key, flow.read_section(
                       kind, format('computation "%s" of %s', key, whose), value, search_path)), '{}')
            FROM jsonb_each(p.spec -> (kind || 's'))));
    END LOOP;
    p.spec := p.spec || jsonb_build_object(
        'settings', flow.without_nulls(flow.read_settings(p, NULL, p.spec -> 'settings')),
        'part_settings', (
            SELECT coalesce(jsonb_object_agg(key, flow.without_nulls(flow.read_settings(p, key, value))),
                            '{}')
            FROM jsonb_each(p.spec -> 'part_settings')));
    IF p.spec = before THEN
        RETURN;
    END IF;

    PERFORM flow.store_spec(p);
    FOR removed IN SELECT * FROM flow.part t
                   WHERE t.pipeline = p.id AND t.kind IN ('source', 'computation', 'sink')
                     AND NOT flow.expand(p.spec) -> (t.kind || 's') ? t.name
    LOOP
        PERFORM flow.uninstall(p, removed);
    END LOOP;
    FOREACH kind IN ARRAY '{throttler, source, stream, window, computation, sink}'::text[] LOOP
        PERFORM flow.check_unique(p, kind, name), flow.check_part(p, kind, name)
        FROM jsonb_object_keys(p.spec -> (kind || 's')) name;
    END LOOP;
END $$;
