-- The validator: sources.

-- Are its new rows captured, and not found by reading it again or not at all?
CREATE FUNCTION flow.is_captured(source jsonb) RETURNS boolean IMMUTABLE
    RETURN source ? 'from_table' AND NOT source ? 'rescan_every' AND source -> 'finite' = 'false';

CREATE FUNCTION flow.check_source_table(p flow.pipeline_status, source jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    relation pg_class := flow.find_relation(p.owner, source ->> 'from_table');
    name text := relation.oid::regclass;
    finite boolean := NOT flow.is_captured(source);
BEGIN
    IF flow.queue_type(relation.oid) IS NOT NULL THEN
        IF finite THEN
            PERFORM flow.fail('a queue cannot be finite or rescanned',
                              'Leave "finite" and rescan_every out.');
        END IF;
    ELSIF relation.relkind NOT IN ('r', 'p', 'v', 'm', 'f') THEN
        PERFORM flow.fail(format('%s is not a table', name), 'Name a table or a queue.',
                          'wrong_object_type');
    ELSIF finite THEN
        NULL;
    ELSIF relation.relkind NOT IN ('r', 'p')
          OR EXISTS (SELECT FROM pg_partition_tree(relation.oid) t JOIN pg_class c ON c.oid = t.relid
                     WHERE c.relkind = 'f') THEN
        PERFORM flow.fail(format('new rows of %s cannot be captured', name),
                          'Name a local table, or read it once with finite => true.',
                          'wrong_object_type');
    ELSIF relation.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = relation.oid) THEN
        PERFORM flow.fail(format('new rows of the tables that inherit from %s cannot be captured', name),
                          'Add a source for each of them, or use a partitioned table.',
                          'feature_not_supported');
    ELSIF relation.relkind = 'p' AND relation.relispartition THEN
        PERFORM flow.fail(format('%s is both partitioned and a partition', name),
                          'Name the root of the partition tree.', 'feature_not_supported');
    END IF;

    PERFORM flow.check_rights(p.owner, flow.search_path(source), relation.oid,
                              CASE WHEN finite THEN 'r' ELSE 'rt' END);
END $$;

CREATE FUNCTION flow.check_source_time(p flow.pipeline_status, source jsonb, row_type regtype)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    type regtype := (flow.type_of(p, source, row_type, source ->> 'event_time', 'event_time')).type;
BEGIN
    IF flow.base_type(type) NOT IN ('timestamptz'::regtype, 'timestamp'::regtype, 'date'::regtype) THEN
        PERFORM flow.fail(format('event_time is of type %s', type),
                          'Give a timestamptz, timestamp or date, such as to_timestamp(ms / 1000.0).',
                          'datatype_mismatch');
    ELSIF source ? 'event_time' AND NOT source ? 'out_of_orderness' THEN
        PERFORM flow.fail('event_time needs out_of_orderness',
                          'Say how far a row can be behind those before it, such as ''5 s''. '
                          'With concurrent writers even DEFAULT now() is out of order.');
    ELSIF NOT source ? 'event_time' AND source ?| '{out_of_orderness, idle_timeout, max_drift}' THEN
        PERFORM flow.fail('out_of_orderness, idle_timeout and max_drift need event_time',
                          'Name the column with the rows'' times, or leave those out.');
    END IF;
END $$;

CREATE FUNCTION flow.check_changes(source jsonb, is_queue boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.check_choice('changes', source ->> 'changes', '{true, false}');
    PERFORM flow.check_choice('on_truncate', coalesce(source ->> 'on_truncate', 'refuse'), '{refuse, ignore}');
    IF source -> 'changes' = 'false' THEN
        PERFORM flow.fail('on_truncate is for a source with changes', 'Give changes => true, or leave it out.')
        WHERE source ->> 'on_truncate' = 'refuse';
    ELSIF is_queue OR NOT flow.is_captured(source) THEN
        PERFORM flow.fail('only a table that is captured has changes',
                          'Name a table in from_table, and leave out "finite" and rescan_every.');
    ELSIF source ? 'dedup_by' THEN
        PERFORM flow.fail('with changes it cannot have dedup_by',
                          'The updates and deletes of a dropped row would still arrive. Leave one out.');
    END IF;
END $$;

-- The keys that it has seen are a timer stream.
CREATE FUNCTION flow.dedup_plan(p flow.pipeline_status, name text, row_type regtype) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    source jsonb := p.spec -> 'sources' -> name;
    dedup_by text[] := flow.texts(source -> 'dedup_by');
BEGIN
    IF NOT source ?| '{dedup_by, dedup_window}' THEN
        RETURN '{}';
    ELSIF cardinality(dedup_by) NOT BETWEEN 1 AND 16 OR array_position(dedup_by, NULL) IS NOT NULL THEN
        PERFORM flow.fail('dedup_by needs from 1 to 16 entries',
                          'List the columns or expressions that tell a row from all others.');
    END IF;
    RETURN flow.pick(source, 'dedup_by') || jsonb_build_object(
        'key', ARRAY(SELECT flow.key_column(expression, t.type, t.typmod, t.collation_id)
                     FROM unnest(dedup_by) expression,
                          flow.type_of(p, source, row_type, expression, 'dedup_by') t
                     WHERE row_type IS NOT NULL),
        'timers', ARRAY[jsonb_build_object('part', to_jsonb(name)::text, 'source', name,
                                           'delay', flow.span(source, 'dedup_window', '1 ms'))]);
END $$;

CREATE FUNCTION flow.compile_source(p flow.pipeline_status, name text, whole boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    source jsonb := p.spec -> 'sources' -> name;
    path text := flow.search_path(source);
    declared text := coalesce(source ->> 'row_type', p.spec -> 'streams' -> name ->> 'row_type');
    is_queue boolean := flow.queue_type(to_regclass(source ->> 'from_table')) IS NOT NULL;
    finite boolean := (source -> 'finite')::boolean
                      OR (source ? 'from_query' AND NOT source ? 'rescan_every');
    row_type regtype;
    connector jsonb;
BEGIN
    IF num_nonnulls(source -> 'from_table', source -> 'from_query', source -> 'connector') <> 1 THEN
        PERFORM flow.fail('it needs from_table, from_query or connector', 'Give exactly one of them.');
    ELSIF source ? 'options' AND NOT source ? 'connector' THEN
        PERFORM flow.fail('options are for a connector', 'Name one, or leave them out.');
    ELSIF NOT source ?& '{backfill, finite}' THEN
        PERFORM flow.fail('backfill and finite cannot be NULL', 'Give true or false.');
    ELSIF finite AND source ? 'rescan_every' THEN
        PERFORM flow.fail('a source that is rescanned is not finite', 'Leave "finite" or rescan_every out.');
    ELSIF NOT source ? 'on_message'
          AND (source ?| '{outputs, state, partition_by, parameters, on_init, on_sync}'
               OR source ->> 'mode' <> 'transform') THEN
        PERFORM flow.fail('it has no handler', 'Name one in on_message, or leave out outputs, mode, state, '
                                               'partition_by, parameters, on_init and on_sync.');
    ELSIF source ? 'state' AND source ->> 'mode' = 'swift' THEN
        PERFORM flow.fail('a Swift source has no state', 'Use mode => ''transform''.');
    ELSIF source ? 'connector' THEN
        connector := flow.source_connector_plan(p, source, flow.find_row_type(
            p.owner, coalesce(declared, flow.stream_type(p, name)::text)));
    ELSIF NOT flow.is_captured(source) AND NOT (source -> 'backfill')::boolean THEN
        PERFORM flow.fail('a source that is finite or rescanned has no rows but its backfill',
                          'Leave "backfill" out.');
    ELSIF source ? 'backfill_where' AND (is_queue OR source ?| '{from_query, rescan_every}'
                                         OR NOT (source -> 'backfill')::boolean) THEN
        PERFORM flow.fail('backfill_where is for the backfill of a table',
                          'Leave it out. A query has its own WHERE, and skip_if is for all rows.');
    ELSIF source ? 'from_table' THEN
        PERFORM flow.check_source_table(p, source);
    END IF;

    PERFORM flow.check_on_error(source), flow.check_changes(source, is_queue);
    row_type := flow.stream_type(p, name);
    IF to_regtype(declared) <> row_type THEN
        PERFORM flow.fail(format('its rows are of type %s, not %s', row_type, declared),
                          'A table has its own row type. Leave the other out.', 'datatype_mismatch');
    END IF;

    PERFORM flow.check_assignable(c.name, c.type, flow.relation_of(row_type), row_type IS NOT NULL)
    FROM flow.query_columns(p.owner, path, source ->> 'from_query') c;
    PERFORM flow.fail(format('from_query has two columns named "%s"', c.name),
                      'Give one another name with AS.', 'duplicate_column')
    FROM flow.query_columns(p.owner, path, source ->> 'from_query') c GROUP BY c.name HAVING count(*) > 1;
    PERFORM flow.fail(format('column "%s" of from_query is of type %s', c.name, c.type),
                      'Cast it to a named type.', 'datatype_mismatch')
    FROM flow.query_columns(p.owner, path, source ->> 'from_query') c JOIN pg_type t ON t.oid = c.type
    WHERE t.typtype = 'p';

    -- With a handler, event_time is of its outputs, and the computation checks it.
    PERFORM flow.check_source_time(p, source, CASE WHEN NOT source ? 'on_message' THEN row_type END);
    PERFORM flow.check_condition(p, source, row_type, argument)
    FROM unnest('{skip_if, backfill_where}'::text[]) argument;
    PERFORM flow.check_throttler(p.spec, source ->> 'throttler') WHERE whole;
    PERFORM flow.check_storable(row_type);

    RETURN jsonb_strip_nulls(flow.dedup_plan(p, name, row_type) || jsonb_build_object(
        'search_path', path,
        'table', source -> 'from_table',
        'query', source -> 'from_query',
        'row_type', row_type::text,
        'queue', is_queue,
        'connector', connector,
        'backfill', NOT is_queue AND connector IS NULL AND (source -> 'backfill')::boolean,
        'backfill_where', source -> 'backfill_where',
        'changes', nullif(source -> 'changes', 'false'),
        'finite', finite,
        'captured', flow.is_captured(source),
        'skip_if', source -> 'skip_if',
        'timed_by_handler', source ?& '{on_message, event_time}',
        'rescan_every', flow.span(source, 'rescan_every', '1 ms'),
        'retention', flow.span(source, 'retention', '0'),
        'max_drift', flow.span(source, 'max_drift', '1 ms'),
        'event_time', source -> 'event_time',
        'lag', flow.span(source, 'out_of_orderness', '0'),
        'idle_timeout', flow.span(source, 'idle_timeout', '1 ms'),
        'follows_clock', flow.follows_clock(source),
        'fed_by_sink', EXISTS (SELECT FROM jsonb_each(p.spec -> 'sinks')
                               WHERE value -> 'to_table' = source -> 'from_table')));
END $$;

-- Can its watermark move with no rows?
CREATE FUNCTION flow.follows_clock(source jsonb) RETURNS boolean IMMUTABLE
    RETURN source ? 'idle_timeout' OR NOT source ? 'event_time';

-- Below the executor it would read as NULL.
CREATE FUNCTION flow.check_no_virtual_column(relation regclass) RETURNS void
BEGIN ATOMIC
    SELECT flow.fail(format('column "%s" of %s is virtual', attname, relation), 'Make it STORED.',
                     'feature_not_supported')
    FROM pg_attribute WHERE attrelid = relation AND attgenerated = 'v' AND NOT attisdropped;
END;

CREATE FUNCTION flow.check_storable(row_type regtype) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.fail(format('column "%s" has a name that flow keeps for itself', name),
                      'Rename it, or read the table with a query that does.', 'reserved_name')
    FROM flow.columns(flow.relation_of(row_type))
    WHERE name IN (SELECT h.name FROM flow.log_header() h UNION ALL SELECT unnest('{#row, #rest}'::text[]));
    PERFORM flow.check_no_virtual_column(flow.relation_of(row_type));
    PERFORM flow.fail(format('column "%s" of type %s cannot be stored', c.name, c.type),
                      'Read the table with a query that casts it.', 'feature_not_supported')
    FROM flow.columns(flow.relation_of(row_type)) c JOIN pg_type t ON t.oid = flow.base_type(c.type)
    WHERE t.typtype = 'p' OR (t.typarray = 0 AND t.typcategory <> 'A');
END $$;
