-- Mistakes in timer streams and visitors.  Each error should name the part and say what to do.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint);
CREATE TABLE counts (user_id bigint PRIMARY KEY, n int);
CREATE FUNCTION look(m clicks) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION nothing() RETURNS void LANGUAGE sql AS '';
SELECT flow.create_pipeline('p'), flow.add_source('p', 'clicks', from_table => 'clicks'),
       flow.add_computation('p', 'c', '{clicks}', '{user_id}', on_message => 'look');

-- Timer streams
SELECT flow.add_timer_stream('p', 'c', NULL);
SELECT flow.add_timer_stream('p', 'c', 't');
SELECT flow.add_timer_stream('p', 'c', 't', on_timer => 'look');
SELECT flow.add_timer_stream('p', 'c', 't', on_timer => 'nothing', timers => 'wall_clock');
SELECT flow.add_timer_stream('p', 'c', 't', on_timer => 'nothing', delay => '-1 s');
SELECT flow.add_timer_stream('p', 'c', 't', on_timer => 'nothing', timers => 'real_time', streams => '{clicks}');
SELECT flow.add_timer_stream('p', 'c', 't', on_timer => 'nothing', streams => '{click}'), flow.start_pipeline('p');
SELECT flow.add_timer_stream('p', 'c', 't', on_timer => 'nothing', streams => '{}'), flow.start_pipeline('p');
SELECT flow.add_timer_stream('p', 'c', 'clicks', on_timer => 'nothing');
SELECT flow.add_timer_stream('p', 'c', 'visits', on_timer => 'nothing');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', on_message => 'look', on_timer => 'nothing'),
       flow.add_timer_stream('p', 'c', 'timers');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', '{counts}', on_message => 'look'),
       flow.add_timer_stream('p', 'c', 'counts', on_timer => 'nothing');
SELECT flow.add_timer_stream('p', 'nobody', 't', on_timer => 'nothing'), flow.start_pipeline('p');
SELECT flow.add_timer_stream('p', 'clicks', 't', on_timer => 'nothing');

-- Visitors and state_ttl
SELECT flow.add_computation('p', 'v', on_visit => 'nothing');
SELECT flow.add_computation('p', 'v', state => 'counts', on_visit => 'look');
SELECT flow.add_computation('p', 'v', state => 'counts', visit_every => '1 h');
SELECT flow.add_computation('p', 'v', state => 'counts', on_visit => 'nothing', visit_every => '0');
SELECT flow.add_computation('p', 'v', '{clicks}', '{user_id}', on_message => 'look', state_ttl => '1 h');
SELECT flow.add_computation('p', 'v', '{clicks}', '{user_id}', state => 'counts', on_message => 'look', state_ttl => '0');
SELECT flow.add_source('p', 'visits', from_table => 'clicks'),
       flow.add_computation('p', 'v', '{visits}', '{user_id}', state => 'counts', on_message => 'look', on_visit => 'nothing');

-- None of that was kept.
SELECT flow.get_spec('p') -> 'timer_streams', flow.get_spec('p') #> '{computations, v}';

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
