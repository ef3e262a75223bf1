-- Making a pipeline start over.

CREATE FUNCTION flow.warn_of_filled_sinks(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    sink record;
BEGIN
    FOR sink IN SELECT key AS name, to_regclass(value ->> 'to_table') AS target,
                       flow.search_path(value) AS path
                FROM jsonb_each(p.spec -> 'sinks') WHERE value ->> 'mode' = 'append' AND value ? 'to_table'
    LOOP
        CONTINUE WHEN has_any_column_privilege(p.owner, sink.target, 'SELECT') IS NOT true;
        IF flow.execute_as(p.owner, sink.path, format('SELECT FROM %s LIMIT 1', sink.target)) > 0 THEN
            RAISE WARNING 'table % of sink "%" holds rows', sink.target, sink.name
                USING HINT = 'The next start appends to them. Empty the table if it would repeat them.';
        END IF;
    END LOOP;
END $$;

-- A queue's rows are nowhere else, so it keeps its inbox.  If its log has unread rows it
-- keeps that too, with its readers' places in it.
CREATE FUNCTION flow.reset_queue(source_id int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s flow.log_status;
BEGIN
    SELECT * INTO s FROM flow.log_status WHERE id = source_id;
    IF s.has_held OR (flow.backlog(s.id, s.unread_from)).messages
                     > (flow.backlog(s.id, s.position)).messages THEN
        RETURN;
    END IF;
    EXECUTE format('DELETE FROM %1$s WHERE "#position" >= 0 AND "#position" NOT IN '
                   '(SELECT unnest("#slices") FROM %1$s WHERE "#position" < 0)', flow.log_name(s.id));
    PERFORM flow.drop_cursors(s.id);
    DELETE FROM flow.log WHERE id = s.id;
    INSERT INTO flow.log (id, pipeline, relation) VALUES (s.id, s.pipeline, s.relation);
END $$;

CREATE FUNCTION flow.reset(p flow.pipeline_status, clear_state boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    kept int[];
BEGIN
    IF clear_state IS NULL THEN
        PERFORM flow.fail('clear_state cannot be NULL',
                          'Give true to empty the state tables, or false to keep them.',
                          'null_value_not_allowed');
    ELSIF p.state IN ('working', 'draining', 'pausing') THEN
        PERFORM flow.fail(format('pipeline "%s" is %s', p.name, p.state),
                          'Stop or pause it, and wait for that state with CALL flow.wait().',
                          'object_not_in_prerequisite_state');
    END IF;
    PERFORM flow.lock_pipeline(p.id);
    PERFORM flow.unwatch_ddl(p.id);

    PERFORM CASE WHEN (t.plan -> 'queue')::boolean THEN flow.reset_queue(t.id) ELSE flow.drop_part(t) END
    FROM flow.part t WHERE t.pipeline = p.id AND t.kind IN ('source', 'stream');
    PERFORM flow.drop_part(t) FROM flow.part t
    WHERE t.pipeline = p.id AND t.kind <> 'source'
      AND NOT EXISTS (SELECT FROM flow.cursor c WHERE c.part = t.id);

    kept := ARRAY(SELECT id FROM flow.part WHERE pipeline = p.id);
    UPDATE flow.job
    SET (skip, watermark, system, await_event, await_clock, done)
      = (DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT)
    WHERE part = ANY (kept);
    DELETE FROM flow.tally WHERE part = ANY (kept);
    DELETE FROM flow.visit WHERE part = ANY (kept);
    DELETE FROM flow.hot_key WHERE part = ANY (kept);
    DELETE FROM flow.failure WHERE pipeline = p.id;

    PERFORM flow.execute_as(p.owner, flow.search_path(value),
                            format('DELETE FROM %s', to_regclass(value ->> 'state')))
    FROM jsonb_each(flow.expand(p.spec) -> 'computations')
    WHERE clear_state AND to_regclass(value ->> 'state') IS NOT NULL;

    PERFORM flow.warn_of_filled_sinks(p), flow.call_off_redrive(p);
    PERFORM flow.watch_ddl(p.id);
    PERFORM flow.enter_state(p.id, 'unknown');
END $$;
