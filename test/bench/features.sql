-- The cases of the workload "features".

CREATE FUNCTION pl_message(e events_window, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
END $$;
CREATE FUNCTION pl_key(es events_window[], INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + cardinality(es);
END $$;
CREATE FUNCTION pl_emit(e events_window) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(e);
END $$;
CREATE FUNCTION pl_return(e events_window) RETURNS events_window LANGUAGE plpgsql AS $$
BEGIN
    RETURN e;
END $$;
CREATE FUNCTION pl_batch(es events_window[]) RETURNS SETOF events_window LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT * FROM unnest(es);
END $$;
CREATE FUNCTION sql_message(e events_window, INOUT s counts) LANGUAGE sql AS 'SELECT s.key, s.n + 1';
CREATE EXTENSION plpython3u;
CREATE FUNCTION py_message(e events_window, INOUT s counts) LANGUAGE plpython3u AS 'return s["key"], s["n"] + 1';

CREATE FUNCTION stage(n int, handler text DEFAULT 'copy_event', mode text DEFAULT 'transform') RETURNS text
    RETURN format($$SELECT flow.add_stream('p', 's%1$s', 'events_window'),
                           flow.add_computation('p', 'copy%1$s', inputs => '{s%2$s}', outputs => '{s%1$s}', on_message => %3$L,
                                                mode => %4$L, group_by => %5$L);$$,
                  n, n - 1, handler, mode, CASE mode WHEN 'transform' THEN '{key}' END);
CREATE FUNCTION two_inputs(priority int) RETURNS text
    RETURN source(source_table => 'events_window_0') || source(name => 'other', source_table => 'events_window_1') || counter()
           || format($$SELECT flow.add_input('p', 'counts', 'other', priority => %s);$$, priority);

-- All of one source's backlog was committed before any of the other's.
CREATE FUNCTION two_live_sources(options text) RETURNS text
    RETURN source(options, 's0', 'live_0', false) || source(options, 'other', 'live_1', false) || counter()
           || $$SELECT flow.add_input('p', 'counts', 'other');$$ || paused() || $$
              CALL feed('live_0', 'TABLE events_window_0', 20000);
              CALL feed('live_1', 'TABLE events_window_1', 20000);$$;

CREATE TABLE more_counts (LIKE counts INCLUDING ALL) WITH (fillfactor = 45);
CREATE FUNCTION note_hook() RETURNS void LANGUAGE sql AS 'INSERT INTO reports VALUES (0, 0)';

CREATE PROCEDURE await_reading() LANGUAGE plpgsql AS $$
BEGIN
    WHILE NOT (SELECT bool_and(opened) FROM flow.log) LOOP
        PERFORM pg_sleep(0.01);
        COMMIT;
    END LOOP;
END $$;

INSERT INTO cases (name, baseline, definition) VALUES
    ('C', NULL, source() || counter()),
    ('C per key', 'C', source() || counter('count_on_key')),
    ('C per batch', 'C', source() || counter('count_on_batch')),
    ('skip_if', 'C', source() || counter(options => $$skip_if => 'value < 0'$$)),
    ('throttler', 'C', $$SELECT flow.add_throttler('p', 't', rate => 1e9);$$ || source() || counter(options => $$throttler => 't'$$)),
    ('at_least_once', 'C', source() || counter(options => $$processing_mode => 'at_least_once'$$)),
    ('retention', 'C', source($$retention => '1 day'$$) || counter()),
    ('on_init and on_sync', 'C', source() || counter(options => $$on_init => 'note_hook', on_sync => 'note_hook'$$)),
    ('rescan_every', 'C', source($$rescan_every => '1 day'$$, finite => false) || counter()),
    ('source with state', 'C', source($$on_message => 'count_on_event', state => 'counts', partition_by => '{key}'$$)
        || $$SELECT flow.configure('p', '{"partitions": 2}', 's0');$$),
    ('two inputs', 'C', two_inputs(0)),
    ('priorities', 'two inputs', two_inputs(1)),
    ('event time', 'C', source(timed()) || counter()),
    ('in_order', 'event time', source(timed()) || counter(options => 'in_order => true')),
    ('two stages', 'C', source() || stage(1) || counter(after => 1)),
    ('three stages', 'C', source() || stage(1) || stage(2) || counter(after => 2)),
    ('five stages', 'C', source() || stage(1) || stage(2) || stage(3) || stage(4) || counter(after => 4)),
    ('parents', 'two stages', source() || stage(1, 'copy_with_parents') || counter(after => 1)),
    ('id_suffix', 'two stages', source() || stage(1, 'copy_with_suffix') || counter(after => 1)),
    ('distribute => false', 'two stages', source() || stage(1, 'copy_and_hide') || counter(after => 1)),
    ('fan-out', 'two stages', source() || stage(1) || counter(after => 1) || counter(after => 1, state => 'more_counts')),
    ('two outputs', 'two stages', source() || counter(after => 1) || $$
        SELECT flow.add_stream('p', 's1', 'events_window'), flow.add_stream('p', 's2', 'events_window'),
               flow.add_computation('p', 'split', '{s0}', '{key}', '{s1, s2}', on_message => 'copy_to_either'),
               flow.add_input('p', 'counts', 's2');$$),
    ('cycle', 'three stages', source() || stage(2) || counter(options => $$outputs => '{s1}'$$, after => 2) || $$
        SELECT flow.add_stream('p', 's1', 'events_window', depends_on => '{s0}'),
               flow.add_input('p', 'counts', 's0', on_message => 'copy_event');$$),
    ('fused Swift stage', 'two stages', source() || stage(1) || stage(2, mode => 'swift') || counter(after => 2)),
    ('source handler', 'two stages', $$SELECT flow.add_stream('p', 's1', 'events_window');$$
        || source($$on_message => 'copy_event', outputs => '{s1}', mode => 'swift'$$) || counter(after => 1)),
    ('PL/pgSQL', 'C', source() || counter('pl_message')),
    ('PL/pgSQL per key', 'PL/pgSQL', source() || counter('pl_key')),
    ('LANGUAGE sql', 'PL/pgSQL', source() || counter('sql_message')),
    ('PL/Python', 'PL/pgSQL', source() || counter('py_message')),
    ('PL/pgSQL emit', 'two stages', source() || stage(1, 'pl_emit') || counter(after => 1)),
    ('returning rows', 'PL/pgSQL emit', source() || stage(1, 'pl_return') || counter(after => 1)),
    ('PL/pgSQL per batch', 'PL/pgSQL emit', source() || stage(1, 'pl_batch') || counter(after => 1));

INSERT INTO cases (name, baseline, results, definition) VALUES
    ('set_timer', 'event time', 'reports', source(timed()) || reporter('count_and_postpone')),
    ('timer stream', 'set_timer', 'reports', source(timed()) || reporter('count_and_postpone_named')
        || $$SELECT flow.add_timer_stream('p', 'counts', 'named', on_timer => 'report_state');$$),
    ('state_ttl', 'set_timer', 'reports', source(timed()) || reporter('count_and_remind', $$state_ttl => '2 days'$$));

INSERT INTO cases (name, baseline, definition) VALUES
    ('a timer for each event', 'event time', source(timed()) || counter('add_own_timer', $$on_timer => 'count_on_event'$$)),
    ('batches of timers', 'a timer for each event',
        source(timed()) || counter('add_own_timer', $$on_timer => 'count_on_batch'$$)),
    ('two live sources', 'two inputs', two_live_sources(timed())),
    ('max_drift', 'two live sources', two_live_sources(timed() || $$, max_drift => '10 s'$$)),
    ('rewind', 'retention', source($$retention => '1 day'$$) || counter() || $$
        SELECT flow.start_pipeline('p');
        CALL flow.wait('p', timeout => '1 hour');
        TRUNCATE counts;
        SELECT flow.rewind('p', 's0', now() - interval '1 day');$$);

INSERT INTO cases (name, baseline, definition, meanwhile) VALUES
    ('new partitions', 'C', source() || counter(), $$
        CALL await_reading();
        SELECT flow.configure('p', '{"partitions": 4}', 'counts');$$);

-- With no rows to read, a visitor makes its last pass at once.
INSERT INTO cases (name, baseline, expected, definition)
SELECT name, baseline, 'per_event', 'INSERT INTO counts SELECT i FROM events_window ORDER BY i;' || definition
FROM (VALUES ('message to each key', NULL, source() || counter(key => 'i')),
             ('visit to each key', 'message to each key', source(source_table => 'live_0')
                 || counter(key => 'i', options => $$on_visit => 'count_on_event', visit_every => '10000 days'$$)))
     v (name, baseline, definition);
