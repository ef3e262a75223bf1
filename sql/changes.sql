-- Which changes a pipeline takes in which state.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint, url text, at timestamptz DEFAULT '2020-01-01Z');
CREATE TABLE counts (user_id bigint PRIMARY KEY, n int DEFAULT 0);
CREATE TABLE results (LIKE counts);
CREATE FUNCTION tally(m clicks, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.emit(ROW(s.user_id, s.n));
END $$;
CREATE TABLE history (LIKE clicks);
CREATE FUNCTION tally_ten(m clicks, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 10;
    PERFORM flow.set_timer('2030-01-01Z');
END $$;
CREATE FUNCTION expire() RETURNS void LANGUAGE sql AS '';
CREATE PROCEDURE redefine(group_by text[] DEFAULT '{user_id}', partitions int DEFAULT NULL,
                          in_order boolean DEFAULT false, timers text DEFAULT 'event_time') LANGUAGE sql AS $$
    SELECT flow.add_computation('p', 'tally', '{clicks}', group_by, '{results}', state => 'counts',
                                on_message => 'tally_ten', on_timer => 'expire', timers => timers,
                                partitions => partitions, in_order => in_order)
$$;
SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at', out_of_orderness => '5 s');
SELECT flow.add_computation('p', 'tally', '{clicks}', '{user_id}', '{results}', state => 'counts', on_message => 'tally');
SELECT flow.add_sink('p', 'results', to_table => 'results');
SELECT flow.start_pipeline('p');
INSERT INTO clicks VALUES (1);
CALL flow.wait('p');

-- Working: a new handler, sink or number of partitions applies at commit.
CALL redefine(partitions => 4);
SELECT flow.add_sink('p', 'clicks', to_table => 'history');
INSERT INTO clicks VALUES (1), (2);
CALL flow.wait('p');
SELECT * FROM counts ORDER BY user_id;
SELECT user_id FROM history ORDER BY user_id;

-- The graph must be whole by then.
BEGIN;
SELECT flow.add_sink('p', 'later', to_table => 'history');
COMMIT;

-- What would strand or misread stored data is refused.
CALL redefine(group_by => '{user_id + 1}');
CALL redefine(in_order => true);
SELECT flow.remove('p', 'tally');
SELECT flow.remove('p', 'clicks');
SELECT flow.reset_pipeline('p', true);
SELECT flow.run_pipeline('p');

-- Paused: so it is here.
SELECT flow.pause_pipeline('p');
CALL flow.wait('p', 'paused');
CALL redefine(group_by => '{user_id + 1}');
SELECT flow.run_pipeline('p');
SELECT flow.pipeline_state('p');

-- Stopped: keys can move, with their states and timers, and with rows captured meanwhile.
SELECT flow.stop_pipeline('p');
CALL flow.wait('p', 'stopped');
INSERT INTO clicks VALUES (1), (2);
CALL redefine(partitions => 3);
SELECT flow.run_pipeline('p');
SELECT * FROM counts ORDER BY user_id;
SELECT key FROM flow.timers ORDER BY key;

-- Timers fix their clock, and a source that has been read its table.
CALL redefine(timers => 'real_time');
SELECT flow.add_source('p', 'clicks', from_table => 'history');

-- Held messages fix the order.
CALL redefine(in_order => true);
INSERT INTO clicks VALUES (3);
SELECT flow.run_pipeline('p');
CALL redefine(in_order => false);

-- They move with their keys, too.
CALL redefine(in_order => true, partitions => 2);
SELECT flow.advance_watermark('p', 'clicks', '2020-01-02Z'), flow.run_pipeline('p');
SELECT * FROM counts ORDER BY user_id;

-- After a reset anything goes.  It warns of the rows that would be repeated.
SELECT flow.reset_pipeline('p', true);
CALL redefine(timers => 'real_time');
SELECT flow.get_spec('p') #>> '{computations, tally, timers}';

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
