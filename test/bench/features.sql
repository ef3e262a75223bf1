-- The pipelines of the workload "features".  Each counts events per key, in its own way.

\o /dev/null
CREATE SCHEMA features;
SET search_path = features, public;

CREATE TABLE counts (key bigint PRIMARY KEY, n bigint DEFAULT 0) WITH (fillfactor = 45);
CREATE TABLE reports (LIKE counts);
CREATE TABLE per_key AS SELECT key, count(*) AS n FROM events_window GROUP BY key;
CREATE VIEW per_event AS SELECT i AS key, 1::bigint AS n FROM events_window;

SELECT format('CREATE FUNCTION %s(internal) RETURNS void LANGUAGE c AS ''flow_bench''', name)
FROM unnest('{count_on_event, count_on_key, count_on_batch, copy_event, count_and_postpone,
              count_and_postpone_named, count_and_remind, report_state}'::text[]) name \gexec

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

-- The parts.  "options" are further arguments of the call.
CREATE FUNCTION source(options text DEFAULT NULL, name text DEFAULT 's0', source_table text DEFAULT 'events_window')
RETURNS text RETURN format($$SELECT flow.add_source('p', %L, from_table => %L, finite => true%s);$$,
                           name, source_table, ', ' || options);
CREATE FUNCTION timed_source() RETURNS text RETURN source($$event_time => 'ts', out_of_orderness => '2 s'$$);
CREATE FUNCTION stage(n int, handler text DEFAULT 'copy_event', mode text DEFAULT 'transform') RETURNS text
    RETURN format($$SELECT flow.add_stream('p', 's%1$s', 'events_window'),
                           flow.add_computation('p', 'copy%1$s', inputs => '{s%2$s}', outputs => '{s%1$s}', on_message => %3$L,
                                                mode => %4$L, group_by => %5$L);$$,
                  n, n - 1, handler, mode, CASE mode WHEN 'transform' THEN '{key}' END);
CREATE FUNCTION counter(handler text DEFAULT 'count_on_event', options text DEFAULT NULL, after int DEFAULT 0,
                        key text DEFAULT 'key')
RETURNS text RETURN format($$SELECT flow.add_computation('p', 'count', inputs => '{s%s}', group_by => '{%s}',
                                                         state => 'counts', on_message => %L%s);$$,
                           after, key, handler, ', ' || options);
CREATE FUNCTION reporter(handler text, options text DEFAULT NULL) RETURNS text
    RETURN timed_source() || counter(handler, concat_ws(', ', $$on_timer => 'report_state', outputs => '{reports}'$$, options))
           || $$SELECT flow.add_sink('p', 'reports', to_table => 'reports');$$;
CREATE FUNCTION two_inputs(priority int) RETURNS text
    RETURN source(source_table => 'events_window_0') || source(name => 'other', source_table => 'events_window_1') || counter()
           || format($$SELECT flow.add_input('p', 'count', 'other', priority => %s);$$, priority);
CREATE TABLE no_events (LIKE events_window);

-- A baseline comes before the features that are compared with it.
CREATE TABLE features (place serial, name text, baseline text, definition text,
                       results text DEFAULT 'counts', expected text DEFAULT 'per_key', rate bigint);
INSERT INTO features (name, baseline, definition) VALUES
    ('C', NULL, source() || counter()),
    ('C per key', 'C', source() || counter('count_on_key')),
    ('C per batch', 'C', source() || counter('count_on_batch')),
    ('skip_if', 'C', source() || counter(options => $$skip_if => 'value < 0'$$)),
    ('throttler', 'C', $$SELECT flow.add_throttler('p', 't', rate => 1e9);$$ || source() || counter(options => $$throttler => 't'$$)),
    ('at_least_once', 'C', source() || counter(options => $$processing_mode => 'at_least_once'$$)),
    ('retention', 'C', source($$retention => '1 day'$$) || counter()),
    ('two inputs', 'C', two_inputs(0)),
    ('priorities', 'two inputs', two_inputs(1)),
    ('event time', 'C', timed_source() || counter()),
    ('in_order', 'event time', timed_source() || counter(options => 'in_order => true')),
    ('two stages', 'C', source() || stage(1) || counter(after => 1)),
    ('five stages', 'C', source() || stage(1) || stage(2) || stage(3) || stage(4) || counter(after => 4)),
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

INSERT INTO features (name, baseline, results, definition) VALUES
    ('set_timer', 'event time', 'reports', reporter('count_and_postpone')),
    ('timer stream', 'set_timer', 'reports', reporter('count_and_postpone_named')
        || $$SELECT flow.add_timer_stream('p', 'count', 'named', on_timer => 'report_state');$$),
    ('state_ttl', 'set_timer', 'reports', reporter('count_and_remind', $$state_ttl => '2 days'$$));

-- With no rows to read, a visitor makes its last pass at once.
INSERT INTO features (name, baseline, expected, definition)
SELECT name, baseline, 'per_event', 'INSERT INTO counts SELECT i FROM events_window ORDER BY i;' || definition
FROM (VALUES ('message to each key', NULL, source() || counter(key => 'i')),
             ('visit to each key', 'message to each key', source(source_table => 'no_events')
                 || counter(key => 'i', options => $$on_visit => 'count_on_event', visit_every => '10000 days'$$)))
     v (name, baseline, definition);
