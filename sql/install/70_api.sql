-- Defining and running pipelines: docs/reference.md describes these.
--
-- They run as the caller, to see the caller's search path.  Bodies in this
-- form are resolved now, so that path cannot redirect them.

CREATE FUNCTION flow.create_pipeline(p text, workers int DEFAULT 2, parameters jsonb DEFAULT '{}')
RETURNS void
    RETURN flow.invoke('create_pipeline', p,
                       jsonb_build_object('workers', workers, 'parameters', parameters));

CREATE FUNCTION flow.drop_pipeline(p text, if_exists boolean DEFAULT false) RETURNS void
    RETURN flow.invoke('drop_pipeline', p, jsonb_build_object('if_exists', if_exists));

CREATE FUNCTION flow.add_stream(p text, name text, row_type regtype DEFAULT NULL,
                                depends_on text[] DEFAULT NULL)
RETURNS void
    RETURN flow.invoke('add_stream', p, jsonb_build_object(
        'name', name, 'search_path', current_schemas(false), 'row_type', row_type::oid,
        'depends_on', depends_on));

CREATE FUNCTION flow.add_source(
    p text, name text, from_table regclass DEFAULT NULL, from_query text DEFAULT NULL,
    row_type regtype DEFAULT NULL, event_time text DEFAULT NULL, out_of_orderness interval DEFAULT NULL,
    idle_timeout interval DEFAULT NULL, backfill boolean DEFAULT true, finite boolean DEFAULT false,
    skip_if text DEFAULT NULL, rescan_every interval DEFAULT NULL, retention interval DEFAULT '0',
    max_drift interval DEFAULT NULL, throttler text DEFAULT NULL, on_message text DEFAULT NULL,
    outputs text[] DEFAULT NULL, mode text DEFAULT 'transform', state regclass DEFAULT NULL,
    partition_by text[] DEFAULT NULL, parameters jsonb DEFAULT NULL, on_init text DEFAULT NULL,
    on_sync text DEFAULT NULL, on_error text DEFAULT 'retry', backfill_where text DEFAULT NULL,
    changes boolean DEFAULT false, on_truncate text DEFAULT NULL, dedup_by text[] DEFAULT NULL,
    dedup_window interval DEFAULT NULL, connector text DEFAULT NULL, options jsonb DEFAULT NULL,
    companion boolean DEFAULT false)
RETURNS void SET intervalstyle = postgres
    RETURN flow.invoke('add_source', p, jsonb_build_object(
        'name', name, 'search_path', current_schemas(false), 'from_table', from_table::oid,
        'from_query', from_query, 'row_type', row_type::oid, 'event_time', event_time,
        'out_of_orderness', out_of_orderness, 'idle_timeout', idle_timeout, 'backfill', backfill,
        'finite', finite, 'skip_if', skip_if, 'rescan_every', rescan_every, 'retention', retention,
        'max_drift', max_drift, 'throttler', throttler, 'on_message', on_message, 'outputs', outputs,
        'mode', mode, 'state', state::oid, 'partition_by', partition_by, 'parameters', parameters,
        'on_init', on_init, 'on_sync', on_sync, 'on_error', on_error, 'backfill_where', backfill_where,
        'changes', changes, 'on_truncate', on_truncate, 'dedup_by', dedup_by, 'dedup_window', dedup_window,
        'connector', connector, 'options', options, 'companion', companion));

CREATE FUNCTION flow.add_computation(
    p text, name text, inputs text[] DEFAULT NULL, group_by text[] DEFAULT NULL,
    outputs text[] DEFAULT NULL, state regclass DEFAULT NULL, on_message text DEFAULT NULL,
    on_timer text DEFAULT NULL, on_visit text DEFAULT NULL, on_init text DEFAULT NULL,
    on_sync text DEFAULT NULL, mode text DEFAULT 'transform', timers text DEFAULT 'event_time',
    in_order boolean DEFAULT false, partitions int DEFAULT NULL, skip_if text DEFAULT NULL,
    parameters jsonb DEFAULT NULL, state_ttl interval DEFAULT NULL, visit_every interval DEFAULT NULL,
    throttler text DEFAULT NULL, processing_mode text DEFAULT 'exactly_once', on_error text DEFAULT 'retry',
    companion boolean DEFAULT false)
RETURNS void SET intervalstyle = postgres
    RETURN flow.invoke('add_computation', p, jsonb_build_object(
        'name', name, 'search_path', current_schemas(false), 'inputs', inputs, 'group_by', group_by,
        'outputs', outputs, 'state', state::oid, 'on_message', on_message, 'on_timer', on_timer,
        'on_visit', on_visit, 'on_init', on_init, 'on_sync', on_sync, 'mode', mode, 'timers', timers,
        'in_order', in_order, 'partitions', partitions, 'skip_if', skip_if, 'parameters', parameters,
        'state_ttl', state_ttl, 'visit_every', visit_every, 'throttler', throttler,
        'processing_mode', processing_mode, 'on_error', on_error, 'companion', companion));

CREATE FUNCTION flow.add_input(p text, computation text, stream text, group_by text[] DEFAULT NULL,
                               on_message text DEFAULT NULL, priority int DEFAULT 0)
RETURNS void
    RETURN flow.invoke('add_input', p, jsonb_build_object(
        'computation', computation, 'name', stream, 'search_path', current_schemas(false),
        'group_by', group_by, 'on_message', on_message, 'priority', priority));

CREATE FUNCTION flow.add_timer_stream(p text, computation text, name text, timers text DEFAULT 'event_time',
                                      on_timer text DEFAULT NULL, streams text[] DEFAULT NULL,
                                      delay interval DEFAULT '0')
RETURNS void SET intervalstyle = postgres
    RETURN flow.invoke('add_timer_stream', p, jsonb_build_object(
        'computation', computation, 'name', name, 'search_path', current_schemas(false),
        'timers', timers, 'on_timer', on_timer, 'streams', streams, 'delay', delay));

CREATE FUNCTION flow.add_window(
    p text, name text, input text DEFAULT NULL, group_by text[] DEFAULT NULL, aggregates text DEFAULT NULL,
    size interval DEFAULT NULL, slide interval DEFAULT NULL, gap interval DEFAULT NULL,
    allowed_lateness interval DEFAULT '0', time_zone text DEFAULT 'UTC', early boolean DEFAULT false,
    partitions int DEFAULT NULL, skip_if text DEFAULT NULL, on_error text DEFAULT 'retry')
RETURNS void SET intervalstyle = postgres
    RETURN flow.invoke('add_window', p, jsonb_build_object(
        'name', name, 'search_path', current_schemas(false), 'input', input, 'group_by', group_by,
        'aggregates', aggregates, 'size', size, 'slide', slide, 'gap', gap,
        'allowed_lateness', allowed_lateness, 'time_zone', time_zone, 'early', early,
        'partitions', partitions, 'skip_if', skip_if, 'on_error', on_error));

CREATE FUNCTION flow.add_throttler(p text, name text, rate float8 DEFAULT NULL, burst float8 DEFAULT NULL)
RETURNS void
    RETURN flow.invoke('add_throttler', p, jsonb_build_object(
        'name', name, 'search_path', current_schemas(false), 'rate', rate, 'burst', burst));

CREATE FUNCTION flow.add_sink(p text, stream text, to_table regclass DEFAULT NULL,
                              mode text DEFAULT 'append', name text DEFAULT NULL, on_error text DEFAULT NULL,
                              connector text DEFAULT NULL, options jsonb DEFAULT NULL,
                              processing_mode text DEFAULT 'exactly_once')
RETURNS void
    RETURN flow.invoke('add_sink', p, jsonb_build_object(
        'name', name, 'search_path', current_schemas(false), 'stream', stream,
        'to_table', to_table::oid, 'mode', mode, 'on_error', on_error, 'connector', connector,
        'options', options, 'processing_mode', processing_mode));

CREATE FUNCTION flow.remove(p text, name text) RETURNS void
    RETURN flow.invoke('remove', p, jsonb_build_object('name', name));

CREATE FUNCTION flow.set_spec(p text, spec jsonb) RETURNS void
    RETURN flow.invoke('set_spec', p,
                       jsonb_build_object('spec', spec, 'search_path', current_schemas(false)));

CREATE FUNCTION flow.configure(p text, settings jsonb, name text DEFAULT NULL) RETURNS void
    RETURN flow.invoke('configure', p, jsonb_build_object('settings', settings, 'name', name));

CREATE FUNCTION flow.create_queue(name text, row_type regtype) RETURNS void
    RETURN flow.invoke('create_queue', name, jsonb_build_object(
        'search_path', current_schemas(false), 'row_type', row_type::oid));

CREATE FUNCTION flow.start_pipeline(p text, until_idle boolean DEFAULT false) RETURNS void
    RETURN flow.invoke('start_pipeline', p, jsonb_build_object('until_idle', until_idle));

CREATE FUNCTION flow.stop_pipeline(p text) RETURNS void
    RETURN flow.invoke('stop_pipeline', p, '{}');

CREATE FUNCTION flow.pause_pipeline(p text) RETURNS void
    RETURN flow.invoke('pause_pipeline', p, '{}');

CREATE FUNCTION flow.reset_pipeline(p text, clear_state boolean) RETURNS void
    RETURN flow.invoke('reset_pipeline', p, jsonb_build_object('clear_state', clear_state));

CREATE FUNCTION flow.advance_watermark(p text, source text, up_to timestamptz) RETURNS void
    RETURN flow.invoke('advance_watermark', p, jsonb_build_object('source', source, 'up_to', up_to));

CREATE FUNCTION flow.rewind(p text, source text, since timestamptz) RETURNS void
    RETURN flow.invoke('rewind', p, jsonb_build_object('source', source, 'since', since));

CREATE FUNCTION flow.skip_message(p text, computation text) RETURNS void
    RETURN flow.invoke('skip_message', p, jsonb_build_object('computation', computation));

CREATE FUNCTION flow.redrive(p text, computation text DEFAULT NULL) RETURNS bigint
    RETURN flow.invoke_for_result('redrive', p, jsonb_build_object('computation', computation))::bigint;

CREATE FUNCTION flow.schedule(p text, cron text) RETURNS void
    RETURN flow.invoke('schedule', p, jsonb_build_object('cron', cron));

CREATE FUNCTION flow.unschedule(p text) RETURNS void
    RETURN flow.invoke('unschedule', p, '{}');

CREATE FUNCTION flow.run_pipeline(p text, clock timestamptz DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_run_pipeline';

CREATE PROCEDURE flow.wait(p text, state text DEFAULT NULL, timeout interval DEFAULT '1 min')
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_wait';

CREATE FUNCTION flow.explain(p text) RETURNS SETOF text
BEGIN ATOMIC
    SELECT jsonb_array_elements_text(flow.invoke_for_result('explain', p, '{}'));
END;

CREATE FUNCTION flow.graph(p text, format text DEFAULT 'mermaid') RETURNS text
    RETURN flow.invoke_for_result('graph', p, jsonb_build_object('format', format)) #>> '{}';

CREATE FUNCTION flow.peek(p text, stream text, messages int DEFAULT 20) RETURNS SETOF jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_peek';
