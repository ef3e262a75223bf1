-- A spec as a graph: who writes and reads each stream, and what is fused with what.

-- A computation's inputs: those it lists, then those from flow.add_input().
CREATE FUNCTION flow.inputs_of(spec jsonb, computation text)
RETURNS TABLE (stream text, group_by text[], on_message text, priority int) IMMUTABLE ROWS 2
BEGIN ATOMIC
    SELECT stream, flow.texts(coalesce(added.value -> 'group_by', c -> 'group_by')),
           coalesce(added.value ->> 'on_message', c ->> 'on_message'),
           coalesce((added.value -> 'priority')::int, 0)
    FROM (SELECT spec -> 'computations' -> computation) s (c),
         jsonb_array_elements_text(spec -> 'computations' -> computation -> 'inputs')
             WITH ORDINALITY listed (stream, place)
         FULL JOIN jsonb_each(spec -> 'inputs' -> computation) added (stream, value) USING (stream)
    ORDER BY listed.place, stream;
END;

-- The stream that on_timer gives a computation, then those from flow.add_timer_stream().
CREATE FUNCTION flow.timer_streams_of(spec jsonb, computation text)
RETURNS TABLE (stream text, definition jsonb) IMMUTABLE ROWS 2
BEGIN ATOMIC
    SELECT 'timers', flow.pick(spec -> 'computations' -> computation, 'timers', 'on_timer')
    WHERE spec -> 'computations' -> computation ? 'on_timer'
    UNION ALL
    SELECT key, flow.pick(spec -> 'computations' -> computation, 'on_timer') || value
    FROM jsonb_each(spec -> 'timer_streams' -> computation);
END;

-- Lays what flow.configure() has set over a definition.
CREATE FUNCTION flow.configured(definition jsonb, settings jsonb) RETURNS jsonb IMMUTABLE
    RETURN definition || coalesce(settings, '{}') || CASE
        WHEN settings ? 'parameters'
        THEN jsonb_build_object('parameters',
                                coalesce(definition -> 'parameters', '{}') || (settings -> 'parameters'))
        ELSE '{}' END;

CREATE FUNCTION flow.epoch_limits(settings jsonb) RETURNS jsonb IMMUTABLE
    RETURN flow.pick(settings, 'max_rows_per_epoch', 'max_epoch_duration', 'cache_size', 'handler_timeout');

CREATE FUNCTION flow.sets_aside(part jsonb) RETURNS boolean IMMUTABLE
    RETURN nullif(part ->> 'on_error' = 'dead_letter', false);

-- The computation that runs a source's handler.
CREATE FUNCTION flow.handler_of_source(name text, source jsonb) RETURNS jsonb IMMUTABLE
    RETURN flow.pick(source, 'search_path', 'on_message', 'outputs', 'mode', 'state', 'parameters', 'on_init',
                     'on_sync', 'event_time', 'partitions', 'on_error', 'companion')
        || flow.epoch_limits(source)
        || jsonb_strip_nulls(jsonb_build_object(
               'inputs', ARRAY[name], 'group_by', source -> 'partition_by', 'timers', 'event_time',
               'in_order', false, 'processing_mode', 'exactly_once'));

CREATE FUNCTION flow.computation_of_window(name text, definition jsonb) RETURNS jsonb IMMUTABLE
    RETURN flow.pick(definition, 'search_path', 'group_by', 'partitions', 'skip_if', 'on_error')
        || flow.epoch_limits(definition)
        || jsonb_build_object('inputs', ARRAY[definition ->> 'input'], 'outputs', ARRAY[name],
                              'mode', 'transform', 'timers', 'event_time', 'in_order', false,
                              'processing_mode', 'exactly_once');

-- A companion has handlers as any other, under a name that no function can have.
CREATE FUNCTION flow.with_companion(section text, part jsonb) RETURNS jsonb IMMUTABLE
    RETURN CASE WHEN part -> 'companion' = 'true' THEN jsonb_strip_nulls(jsonb_build_object(
        'on_message', 'companion',
        'on_timer', CASE WHEN section = 'computations' AND (part ? 'state' OR part -> 'group_by' <> '[]')
                         THEN 'companion' END,
        'on_visit', CASE WHEN part ? 'visit_every' THEN 'companion' END)) || part ELSE part END;

-- The spec as the validator reads it: with its settings applied, a computation for each window and
-- source's handler, and the computations that write and read each stream.
CREATE FUNCTION flow.expand(spec jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    section text;
BEGIN
    spec := flow.configured(spec, flow.pick(spec -> 'settings', 'workers', 'parameters'));
    FOREACH section IN ARRAY '{sources, computations, windows, sinks, throttlers}'::text[] LOOP
        spec := jsonb_set(spec, ARRAY[section], (
            SELECT coalesce(jsonb_object_agg(key, flow.configured(flow.with_companion(section, value),
                                                                  spec -> 'part_settings' -> key)), '{}')
            FROM jsonb_each(spec -> section)));
    END LOOP;

    spec := jsonb_set(spec, '{computations}', (spec -> 'computations') || (
        SELECT coalesce(jsonb_object_agg(key, flow.handler_of_source(key, value)), '{}')
        FROM jsonb_each(spec -> 'sources') WHERE value ? 'on_message') || (
        SELECT coalesce(jsonb_object_agg(key, flow.computation_of_window(key, value)), '{}')
        FROM jsonb_each(spec -> 'windows')));

    RETURN spec || (
        WITH edge (role, stream, computation) AS (
            SELECT 'writers', jsonb_array_elements_text(value -> 'outputs'), key
            FROM jsonb_each(spec -> 'computations')
            UNION ALL
            (SELECT 'readers', jsonb_array_elements_text(value -> 'inputs'), key
             FROM jsonb_each(spec -> 'computations')
             UNION
             SELECT 'readers', jsonb_object_keys(value), key FROM jsonb_each(spec -> 'inputs')))
        SELECT jsonb_object_agg(r, (
            SELECT coalesce(jsonb_object_agg(stream, computations), '{}')
            FROM (SELECT stream, jsonb_agg(computation ORDER BY computation) AS computations
                  FROM edge WHERE role = r AND stream IS NOT NULL GROUP BY stream) s))
        FROM unnest('{writers, readers}'::text[]) r);
END $$;

CREATE FUNCTION flow.writer_of(spec jsonb, stream text) RETURNS text IMMUTABLE
    RETURN spec -> 'writers' -> stream ->> 0;

-- A Swift computation runs inside the job that writes its one input, unless it needs jobs of
-- its own.  The intake runs no handlers, so one that reads a source does.
CREATE FUNCTION flow.is_fused(spec jsonb, name text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    computation jsonb := spec -> 'computations' -> name;
BEGIN
    IF computation ->> 'mode' IS DISTINCT FROM 'swift'
       OR computation ?| '{state, on_timer, partitions, throttler}' OR spec -> 'timer_streams' ? name
       OR (computation -> 'in_order')::boolean OR computation ->> 'processing_mode' = 'at_least_once'
       OR computation -> 'companion' = 'true'
       OR flow.epoch_limits(computation) <> '{}' THEN
        RETURN false;
    END IF;
    RETURN (SELECT count(*) = 1 AND bool_and(group_by = '{}' AND spec -> 'writers' ? stream)
            FROM flow.inputs_of(spec, name));
END $$;

-- The computation whose jobs run this one.  The streams must have no cycle.
CREATE FUNCTION flow.host_of(spec jsonb, name text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    WHILE flow.is_fused(spec, name) LOOP
        name := (SELECT flow.writer_of(spec, stream) FROM flow.inputs_of(spec, name));
    END LOOP;
    RETURN name;
END $$;

CREATE FUNCTION flow.is_logged(spec jsonb, stream text) RETURNS boolean IMMUTABLE
    RETURN spec -> 'writers' ? stream
       AND EXISTS (SELECT FROM jsonb_array_elements_text(spec -> 'readers' -> stream) reader
                   WHERE NOT flow.is_fused(spec, reader));

-- The inputs whose watermarks a computation's output follows, also by way of timers and visits.
CREATE FUNCTION flow.parents_of(spec jsonb, stream text) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    writer text := flow.writer_of(spec, stream);
    depends_on jsonb := spec -> 'streams' -> stream -> 'depends_on';
BEGIN
    RETURN ARRAY(
        SELECT i.stream FROM flow.inputs_of(spec, writer) i
        WHERE depends_on IS NULL OR depends_on ? i.stream
           OR (depends_on ? 'visits' AND spec -> 'computations' -> writer ? 'on_visit')
           OR EXISTS (SELECT FROM flow.timer_streams_of(spec, writer) t
                      WHERE depends_on ? t.stream AND coalesce(t.definition -> 'streams' ? i.stream, true)));
END $$;

-- For each stream, the sources that it comes from, the longest way from one, and how far windows
-- on the way hold its watermark back.
CREATE FUNCTION flow.trace_graph(p flow.pipeline_status) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    spec jsonb := p.spec;
    graph jsonb;
    waiting jsonb;
    ready jsonb;
BEGIN
    SELECT coalesce(jsonb_object_agg(s, jsonb_build_object('depth', 0, 'origins', ARRAY[s])), '{}')
    INTO graph FROM jsonb_object_keys(spec -> 'sources') s;

    -- Other mistakes, such as an input that nothing writes, are for the parts to report.
    SELECT coalesce(jsonb_object_agg(s, ARRAY(SELECT parent FROM unnest(flow.parents_of(spec, s)) parent
                                              WHERE parent <> s
                                                AND (graph ? parent OR spec -> 'writers' ? parent))), '{}')
    INTO waiting FROM jsonb_object_keys(spec -> 'writers') s WHERE NOT graph ? s;

    WHILE waiting <> '{}' LOOP
        SELECT jsonb_object_agg(w.key, (
                   SELECT jsonb_build_object(
                       'depth', coalesce(max((graph -> parent -> 'depth')::int), 0) + 1,
                       'delay', coalesce(max((graph -> parent -> 'delay')::bigint), 0)
                                + coalesce(flow.microseconds(spec -> 'windows' -> w.key, 'allowed_lateness'), 0),
                       'origins', coalesce(jsonb_agg(DISTINCT origin) FILTER (WHERE origin IS NOT NULL),
                                           '[]'))
                   FROM jsonb_array_elements_text(w.value) parent
                   LEFT JOIN jsonb_array_elements_text(graph -> parent -> 'origins') origin ON true))
        INTO ready FROM jsonb_each(waiting) w WHERE graph ?& flow.texts(w.value);

        IF ready IS NULL THEN
            PERFORM flow.fail(
                format('the streams of pipeline "%s" form a cycle, among: %s', p.name,
                       flow.list(flow.keys(waiting))),
                'Computations may form one only if a stream''s depends_on, in flow.add_stream(), leaves out '
                'the stream that answers it.', 'invalid_object_definition');
        END IF;
        graph := graph || ready;
        waiting := waiting - flow.keys(ready);
    END LOOP;
    RETURN graph;
END $$;

-- Do a computation's outputs lead back to it?
CREATE FUNCTION flow.is_in_cycle(spec jsonb, name text) RETURNS boolean IMMUTABLE
BEGIN ATOMIC
    WITH RECURSIVE reached (computation, is_start) AS (
        SELECT name, true
        UNION
        SELECT reader, false
        FROM reached, jsonb_array_elements_text(spec -> 'computations' -> computation -> 'outputs') stream,
             jsonb_array_elements_text(spec -> 'readers' -> stream) reader)
    SELECT EXISTS (SELECT FROM reached WHERE computation = name AND NOT is_start);
END;
