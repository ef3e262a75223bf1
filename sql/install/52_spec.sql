-- The spec as a whole, and the settings that flow.configure() lays over it.

-- The fields of each kind of object in a spec, with their JSON types and defaults.
CREATE FUNCTION flow.fields(kind text) RETURNS TABLE (field text, type text, by_default jsonb) IMMUTABLE
BEGIN ATOMIC
    SELECT unnest(fields::text[]), type, by_default::jsonb
    FROM (VALUES
        ('{pipeline}', '{workers}', 'number', '2'),
        ('{pipeline}', '{parameters, settings, part_settings, streams, sources, computations, inputs, timer_streams, '
                       'sinks, throttlers}', 'object', '{}'),
        ('{source, computation, sink}', '{search_path}', 'array', NULL),
        ('{stream, source}', '{row_type}', 'string', NULL),
        ('{stream}', '{depends_on}', 'array', NULL),
        ('{source}', '{from_table, from_query, event_time, out_of_orderness, idle_timeout, rescan_every, max_drift}',
         'string', NULL),
        ('{source}', '{backfill}', 'boolean', 'true'),
        ('{source}', '{finite}', 'boolean', 'false'),
        ('{source}', '{retention}', 'string', '"00:00:00"'),
        ('{source}', '{partition_by}', 'array', NULL),
        ('{source, computation}', '{skip_if, throttler, state, on_init, on_sync}', 'string', NULL),
        ('{source, computation}', '{outputs}', 'array', NULL),
        ('{source, computation}', '{mode}', 'string', '"transform"'),
        ('{source, computation}', '{parameters}', 'object', NULL),
        ('{source, computation, input}', '{on_message}', 'string', NULL),
        ('{computation}', '{inputs}', 'array', NULL),
        ('{computation}', '{on_visit, state_ttl, visit_every}', 'string', NULL),
        ('{computation}', '{in_order}', 'boolean', 'false'),
        ('{computation}', '{partitions}', 'number', NULL),
        ('{computation}', '{processing_mode}', 'string', '"exactly_once"'),
        ('{computation, input}', '{group_by}', 'array', NULL),
        ('{computation, timer_stream}', '{on_timer}', 'string', NULL),
        ('{computation, timer_stream}', '{timers}', 'string', '"event_time"'),
        ('{input}', '{priority}', 'number', '0'),
        ('{timer_stream}', '{streams}', 'array', NULL),
        ('{timer_stream}', '{delay}', 'string', '"00:00:00"'),
        ('{sink}', '{stream, to_table}', 'string', NULL),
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
    PERFORM flow.fail(CASE WHEN f.field IS NULL THEN format('%s has an unknown field "%s"', what, o.key)
                           ELSE format('"%s" of %s must be a JSON %s', o.key, what, f.type) END,
                      format('Its fields are: %s.', flow.list(ARRAY(SELECT field FROM flow.fields(kind) ORDER BY 1))))
    FROM jsonb_each(object) o LEFT JOIN flow.fields(kind) f ON f.field = o.key
    WHERE f.field IS NULL OR jsonb_typeof(o.value) NOT IN (f.type, 'null');

    RETURN (SELECT coalesce(jsonb_object_agg(field, value), '{}')
            FROM flow.fields(kind), coalesce(nullif(object -> field, 'null'), by_default) value WHERE value IS NOT NULL);
END $$;

-- The objects of one kind, by name.
CREATE FUNCTION flow.read_section(kind text, section jsonb, search_path jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(section) <> 'object' THEN
        PERFORM flow.fail(format('each computation''s %ss must be a JSON object', kind), 'See flow.get_spec() for the layout.');
    END IF;
    PERFORM flow.check_name(kind, key) FROM jsonb_each(section);
    RETURN (SELECT coalesce(jsonb_object_agg(key, flow.spec_part(kind, jsonb_build_object('search_path', search_path)
                                                 || flow.check_fields(kind, format('%s "%s"', kind, key), value))), '{}')
            FROM jsonb_each(section));
END $$;

-- Checks settings, and gives sizes in kB and durations in ms.  A null stays, to take one away.
CREATE FUNCTION flow.read_settings(p flow.pipeline_status, part_name text, settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    limits text[] := '{max_rows_per_epoch, max_epoch_duration, cache_size}';
    what text := format('"%s" of pipeline "%s"', part_name, p.name);
    allowed text[] := CASE
        WHEN part_name IS NULL THEN '{workers, parameters}' || limits
        WHEN p.spec -> 'throttlers' ? part_name THEN '{rate, burst}'
        WHEN p.spec -> 'computations' ? part_name OR p.spec -> 'sources' -> part_name ? 'on_message'
            THEN '{partitions, parameters, skip_if}' || limits
        WHEN p.spec -> 'sources' ? part_name THEN '{skip_if}' END;
    setting record;
    number numeric;
BEGIN
    IF part_name IS NULL THEN
        what := format('pipeline "%s"', p.name);
    ELSIF allowed IS NULL THEN
        PERFORM flow.fail(format('pipeline "%s" has no source, computation or throttler named "%s"', p.name, part_name),
                          'See flow.get_spec() for its parts.', 'undefined_object');
    END IF;
    IF jsonb_typeof(settings) IS DISTINCT FROM 'object' THEN
        PERFORM flow.fail('settings must be a JSON object', 'Write them as {"name": value}.');
    END IF;

    FOR setting IN SELECT key, value, value #>> '{}' AS text, jsonb_typeof(value) AS type FROM jsonb_each(settings) LOOP
        IF setting.key <> ALL (allowed) THEN
            PERFORM flow.fail(format('%s has no setting "%s"', what, setting.key), format('It has: %s.', flow.list(allowed)));
        END IF;
        CONTINUE WHEN setting.type IN ('null', CASE setting.key WHEN 'parameters' THEN 'object' WHEN 'skip_if' THEN 'string' END);

        number := CASE WHEN setting.key IN ('parameters', 'skip_if') THEN NULL
                       WHEN setting.type = 'number' THEN setting.text::numeric
                       WHEN setting.type <> 'string' THEN NULL
                       WHEN setting.key = 'cache_size' THEN pg_size_bytes(setting.text) / 1024
                       WHEN setting.key = 'max_epoch_duration' THEN ceil(extract(epoch FROM setting.text::interval) * 1000) END;
        IF setting.key = 'cache_size' AND number >= 0 THEN
            number := greatest(number, 64);
        END IF;
        IF (setting.key IN ('rate', 'burst') AND number > 0
            OR number = round(number) AND number BETWEEN 1 AND CASE setting.key WHEN 'workers' THEN 32 ELSE 2147483647 END)
           IS NOT true THEN
            PERFORM flow.fail(format('"%s" of %s cannot be %s', setting.key, what, setting.value), CASE setting.key
                WHEN 'parameters' THEN 'Give a JSON object.' WHEN 'skip_if' THEN 'Give a condition, as a string.'
                WHEN 'workers' THEN 'Give a number from 1 to 32.' WHEN 'cache_size' THEN 'Give a size, such as "64MB".'
                WHEN 'max_epoch_duration' THEN 'Give a time, such as "100 ms".' ELSE 'Give a positive number.' END);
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
    settings := flow.without_nulls(coalesce(p.spec #> path, '{}') || flow.read_settings(p, part_name, settings));
    p.spec := CASE WHEN settings = '{}' AND part_name IS NOT NULL THEN p.spec #- path ELSE jsonb_set(p.spec, path, settings) END;
    IF p.spec <> before THEN
        PERFORM flow.store_spec(p);
        PERFORM flow.check_part(p, kind, part_name)
        FROM unnest('{source, computation, throttler}'::text[]) kind WHERE p.spec -> (kind || 's') ? part_name;
    END IF;
END $$;

CREATE FUNCTION flow.replace_spec(p flow.pipeline_status, spec jsonb, search_path jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    before jsonb := p.spec;
    kind text;
    removed flow.part;
BEGIN
    p.spec := flow.check_fields('pipeline', 'the spec', spec);
    PERFORM flow.check_pipeline_options(p.name, p.spec);
    FOREACH kind IN ARRAY '{stream, source, computation, sink, throttler}'::text[] LOOP
        p.spec := jsonb_set(p.spec, ARRAY[kind || 's'], flow.read_section(kind, p.spec -> (kind || 's'), search_path));
    END LOOP;
    FOREACH kind IN ARRAY '{input, timer_stream}'::text[] LOOP
        p.spec := jsonb_set(p.spec, ARRAY[kind || 's'], (
            SELECT coalesce(jsonb_object_agg(key, flow.read_section(kind, value, search_path)), '{}')
            FROM jsonb_each(p.spec -> (kind || 's'))));
    END LOOP;
    p.spec := p.spec || jsonb_build_object(
        'settings', flow.without_nulls(flow.read_settings(p, NULL, p.spec -> 'settings')),
        'part_settings', (SELECT coalesce(jsonb_object_agg(key, flow.without_nulls(flow.read_settings(p, key, value))), '{}')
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
    FOREACH kind IN ARRAY '{throttler, source, stream, computation, sink}'::text[] LOOP
        PERFORM flow.check_unique(p, kind, name), flow.check_part(p, kind, name)
        FROM jsonb_object_keys(p.spec -> (kind || 's')) name;
    END LOOP;
END $$;
