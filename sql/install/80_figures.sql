-- What the views work out.  These read logs and timers with the reader's rights; see flow.let_read().

CREATE FUNCTION flow.age(oldest timestamptz) RETURNS interval STABLE
    RETURN CASE WHEN isfinite(oldest) THEN greatest(statement_timestamp() - oldest, '0') ELSE '0' END;

-- Reads a FlowRate.
CREATE FUNCTION flow.rate(rate float8, at timestamptz) RETURNS numeric STABLE
    RETURN CASE WHEN at < statement_timestamp() - interval '5 min' THEN 0
                ELSE round((rate * exp(date_part('epoch', flow.age(at)) / -5))::numeric, 1) END;

-- The rows in a source's inbox and in its log from a position on, and when the first arrived.
-- "most" limits how many chunks of each it looks at.
CREATE FUNCTION flow.backlog(source int, read_to bigint, most int DEFAULT NULL,
                             OUT messages bigint, OUT oldest timestamptz, OUT chunks bigint)
LANGUAGE plpgsql STABLE COST 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- An inbox position is a negated time, in microseconds from 2000.  The log ends before 2^61.
    EXECUTE format($sql$
        SELECT coalesce(sum(messages), 0), min(arrival), count(*) FROM (
            (SELECT "#rows", timestamptz '2000-01-01Z' - "#position" * interval '1 us' FROM flow.log_%1$s
             WHERE "#rows" > 0 AND "#position" < 0 ORDER BY "#position" DESC LIMIT $2)
            UNION ALL
            (SELECT least("#rows", "#position" + "#rows" - $1),
                    coalesce(CASE WHEN "#position" <= $1 THEN "#arrivals"[$1 - "#position" + 1] END,
                             "#arrival")
             FROM flow.log_%1$s
             WHERE "#rows" > 0 AND "#position" + "#rows" > $1 AND "#position" < 1::bigint << 61
               AND "#position" >= (SELECT coalesce(max("#position"), 0) FROM flow.log_%1$s
                                   WHERE "#position" BETWEEN 0 AND $1)
             ORDER BY "#position" LIMIT $2)) c (messages, arrival)$sql$, source)
    INTO messages, oldest, chunks USING read_to, most;
EXCEPTION WHEN undefined_table THEN
    messages := 0;  -- dropped since the query began
END $$;

-- The same in bounded time: a backlog of very many transactions is estimated from 500 pages, and that of
-- a locked log is NULL.  It ends in an error to let go of its own lock.  Or DDL on the source would wait
-- for the reader's transaction, and producers behind that.
CREATE FUNCTION flow.quick_backlog(source int, read_to bigint, OUT messages bigint, OUT oldest timestamptz)
LANGUAGE plpgsql STABLE STRICT COST 10
SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '10ms' AS $$
DECLARE
    most CONSTANT int := 20000;
    chunks bigint;
    share float8;
BEGIN
    SELECT * INTO messages, oldest, chunks FROM flow.backlog(source, read_to, most);
    IF chunks >= most THEN
        share := least(500.0 * current_setting('block_size')::int
                       / pg_relation_size('flow.log_' || source), 1);
        EXECUTE format($sql$
            SELECT greatest($1, sum("#rows") / $2) FROM flow.log_%s TABLESAMPLE SYSTEM (100 * $2) REPEATABLE (0)
            WHERE "#position" NOT BETWEEN 0 AND $3 - 1 AND "#position" < 1::bigint << 61$sql$, source)
        INTO messages USING messages, share, read_to;
    END IF;
    RAISE lock_not_available;
EXCEPTION WHEN lock_not_available THEN
    RETURN;
END $$;

CREATE FUNCTION flow.table_size(relation regclass) RETURNS bigint
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_table_size';

-- A log, or a state table, or the tables of a timer stream or a window.
CREATE FUNCTION flow.part_size(part int, state text) RETURNS bigint
LANGUAGE plpgsql STABLE COST 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- to_regclass() would need a right on the state's schema.
    RETURN (SELECT coalesce(sum(flow.table_size(c.oid)), 0)
            FROM unnest(ARRAY[state, 'flow.log_' || part, 'flow.timers_' || part, 'flow.panes_' || part,
                              'flow.kept_' || part]) name, parse_ident(name) words
            JOIN pg_namespace n ON n.nspname = words[1]::name
            JOIN pg_class c ON (c.relname, c.relnamespace) = (words[2]::name, n.oid));
END $$;

CREATE FUNCTION flow.scan_progress(source int, OUT began timestamptz, OUT rows bigint, OUT share float8)
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_scan_progress';

-- The connection that has a partition, by the rule of src/run/attachment.c; or NULL.
CREATE FUNCTION flow.companion_pid(part int, partition int) RETURNS int
BEGIN ATOMIC
    SELECT (array_agg(l.pid ORDER BY l.objid))[partition % nullif(count(*), 0) + 1]
    FROM pg_locks l JOIN pg_database d ON d.oid = l.database
    WHERE d.datname = current_database() AND l.locktype = 'advisory' AND l.mode = 'ExclusiveLock'
      AND (l.classid, l.objsubid) = (part::oid, x'4606'::int);
END;

CREATE FUNCTION flow.stored_timers(part int, key_columns jsonb)
RETURNS TABLE (key jsonb, trigger_time timestamptz, event_time timestamptz)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE format(
        'SELECT jsonb_build_object(%s), t.at, coalesce(t.event_time, t.at) '
        'FROM flow.timers_%s, unnest(trigger_times, event_times) t (at, event_time)',
        -- A type that is not built in may have a cast to json, which would run as the reader.
        (SELECT string_agg(format(CASE WHEN a.atttypid < 16384 THEN '%L, key_%s'
                                       ELSE '%L, nullif(concat(key_%s), '''')' END,
                                  k ->> 'name', place), ', ')
         FROM jsonb_array_elements(key_columns) WITH ORDINALITY e (k, place)
         JOIN pg_attribute a ON a.attrelid = to_regclass('flow.timers_' || part)
             AND a.attname = 'key_' || place),
        part);
EXCEPTION WHEN undefined_table THEN
    RETURN;
END $$;

-- Windows and sources with handlers count too.  It is a function for its estimate of rows.
CREATE FUNCTION flow.computations_of(pipeline_spec jsonb) RETURNS TABLE (name text, spec jsonb)
LANGUAGE plpgsql IMMUTABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM jsonb_each(pipeline_spec -> 'computations')
                 UNION ALL SELECT * FROM jsonb_each(pipeline_spec -> 'sources')
                 WHERE value ? 'on_message' OR value -> 'companion' = 'true'
                 UNION ALL SELECT key, value || '{"mode": "window"}'
                 FROM jsonb_each(pipeline_spec -> 'windows');
END $$;

CREATE FUNCTION flow.outputs_of(plan jsonb) RETURNS SETOF text
LANGUAGE plpgsql IMMUTABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT o ->> 'stream' FROM jsonb_array_elements(plan -> 'outputs') o;
END $$;
