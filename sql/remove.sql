-- flow.remove() takes one part out of a graph, with what flow stored for it.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint);
CREATE TABLE orders (user_id bigint);
CREATE TABLE counts (user_id bigint PRIMARY KEY, n int DEFAULT 0);
CREATE TABLE results (LIKE counts);
CREATE FUNCTION tally(m clicks, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.emit(s), flow.set_timer('2100-01-01Z', 'timers'), flow.set_timer('2100-01-01Z', 'later');
END $$;
CREATE FUNCTION tally(m orders, INOUT s counts) RETURN ROW(s.user_id, s.n + 100)::counts;
CREATE FUNCTION expire() RETURNS void LANGUAGE sql AS '';
CREATE VIEW own_tables AS SELECT tablename FROM pg_tables WHERE schemaname = 'flow';
CREATE TABLE tables_before AS TABLE own_tables;

SELECT flow.create_pipeline('p'),
       flow.add_throttler('p', 'gentle', rate => 1000),
       flow.add_source('p', 'clicks', from_table => 'clicks'),
       flow.add_source('p', 'orders', from_table => 'orders'),
       flow.add_stream('p', 'totals', 'counts'),
       flow.add_computation('p', 'tally', '{clicks}', '{user_id}', '{totals}', state => 'counts',
                            on_message => 'tally', on_timer => 'expire'),
       flow.add_input('p', 'tally', 'orders'),
       flow.add_timer_stream('p', 'tally', 'later', on_timer => 'expire'),
       flow.add_computation('p', 'relay', '{totals}', outputs => '{results}', throttler => 'gentle'),
       flow.add_sink('p', 'results', to_table => 'results'),
       flow.configure('p', '{"partitions": 2}', 'relay'),
       flow.start_pipeline('p') \gset
INSERT INTO clicks VALUES (1);
CALL flow.wait('p');

-- Working: not what may have a backlog, nor what the rest needs.
SELECT flow.remove('p', 'relay');
SELECT flow.remove('p', 'tally/orders');
SELECT flow.remove('p', 'gentle');
SELECT flow.remove('p', 'totals');
SELECT flow.remove('p', 'tally/nothing');
SELECT flow.remove('p', NULL);

-- A sink may go at any time.
SELECT flow.remove('p', 'results_to_results');
INSERT INTO clicks VALUES (1);
CALL flow.wait('p');
TABLE results;

-- Stopped: an input, and then its source with the trigger on its table.
SELECT flow.stop_pipeline('p');
CALL flow.wait('p', 'stopped');
SELECT flow.remove('p', 'tally/orders'), flow.remove('p', 'orders');
SELECT count(*) FROM pg_trigger WHERE tgrelid = 'orders'::regclass;

-- A timer stream takes its timers along, and no others.
SELECT stream FROM flow.timers ORDER BY 1;
SELECT flow.remove('p', 'tally/later');
SELECT stream FROM flow.timers;
SELECT flow.get_spec('p') -> 'inputs', flow.get_spec('p') -> 'timer_streams';

-- A computation takes its settings and timers along, and leaves its state table to the user.
SELECT flow.remove('p', 'tally');
SELECT flow.run_pipeline('p');
SELECT flow.remove('p', 'relay');
SELECT flow.get_spec('p') -> 'part_settings', (SELECT count(*) FROM flow.timers);
TABLE counts;
DROP TABLE counts CASCADE;

-- With the last part, the last log has gone.
SELECT flow.remove('p', name) FROM unnest('{totals, gentle, clicks}'::text[]) name;
TABLE own_tables EXCEPT TABLE tables_before;

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
