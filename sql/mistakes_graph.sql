-- Mistakes in graphs.  Each error should name the part and say what to do.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint, at timestamptz);
CREATE TABLE counts (user_id bigint PRIMARY KEY, n int);
CREATE FUNCTION look(m clicks) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION echo(m clicks) RETURNS clicks RETURN m;
CREATE FUNCTION nothing() RETURNS void LANGUAGE sql AS '';
SELECT flow.create_pipeline('p'), flow.add_source('p', 'clicks', from_table => 'clicks'),
       flow.add_stream('p', 'a', 'clicks'), flow.add_stream('p', 'b', 'clicks');

-- Streams
SELECT flow.add_computation('p', name, '{clicks}', outputs => '{a}') FROM unnest('{c, d}'::text[]) name;
SELECT flow.add_computation('p', 'c', '{clicks}', outputs => '{a, a}', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks, a}', outputs => '{a}');
SELECT flow.add_computation('p', 'c', '{clicks}', outputs => '{NULL}', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{a}', on_message => 'look'), flow.start_pipeline('p');
SELECT flow.add_computation('p', 'c', '{clicks}', outputs => '{a, b}'), flow.start_pipeline('p');
SELECT flow.add_computation('p', 'c', '{clicks}', outputs => '{a, b}', on_message => 'echo');
SELECT flow.add_computation('p', 'c', '{clicks}', outputs => '{counts}', on_message => 'echo');

-- depends_on
SELECT flow.add_stream('p', 'clicks', depends_on => '{a}');
SELECT flow.add_stream('p', 'a', 'clicks', depends_on => '{clicks}'), flow.start_pipeline('p');
SELECT flow.add_computation('p', 'c', '{clicks}', outputs => '{a, b}', on_message => 'look');
SELECT flow.add_stream('p', 'a', 'clicks', depends_on => '{click}'), flow.start_pipeline('p');
SELECT flow.add_stream('p', 'a', 'clicks', depends_on => '{b}'), flow.start_pipeline('p');
SELECT flow.add_stream('p', 'a', 'clicks', depends_on => '{}'), flow.start_pipeline('p');

-- Cycles
SELECT flow.add_computation('p', 'c', '{clicks, b}', outputs => '{a}'), flow.add_computation('p', 'd', '{a}', outputs => '{b}');
SELECT flow.start_pipeline('p');
SELECT flow.add_stream('p', 'a', 'clicks', depends_on => '{clicks, b}'), flow.start_pipeline('p');
SELECT flow.add_stream('p', 'a', 'clicks', depends_on => '{clicks, timers}'),
       flow.add_computation('p', 'c', '{clicks, b}', outputs => '{a}', on_message => 'look', on_timer => 'nothing'),
       flow.start_pipeline('p');
SELECT flow.add_stream('p', 'a', 'clicks', depends_on => '{clicks}'),
       flow.add_computation('p', 'd', '{a}', outputs => '{b}', in_order => true), flow.start_pipeline('p');
SELECT flow.add_computation('p', 'c', '{b}', outputs => '{a}', mode => 'swift'),
       flow.add_computation('p', 'd', '{a}', outputs => '{b}', mode => 'swift'), flow.start_pipeline('p');
SELECT flow.remove('p', 'c'), flow.remove('p', 'd');

-- Swift, and other options
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', mode => 'fast');
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', mode => 'swift', on_sync => 'nothing');
SELECT flow.add_computation('p', 'c', '{clicks}', outputs => '{a}', on_message => 'look', mode => 'swift', on_timer => 'nothing'),
       flow.add_stream('p', 'a', 'clicks', depends_on => '{timers}'), flow.start_pipeline('p');
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', processing_mode => 'at_most_once');
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', on_init => 'look');
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', on_sync => 'nobody');
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', skip_if => 'user_id');
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', skip_if => 'id = 1'), flow.start_pipeline('p');
SELECT flow.add_computation('p', 'c', on_message => 'look'), flow.add_input('p', 'c', 'clicks', priority => 16);
SELECT flow.add_computation('p', 'c', on_message => 'look', in_order => true), flow.add_input('p', 'c', 'clicks', priority => 1);

-- Throttlers
SELECT flow.add_throttler('p', 't');
SELECT flow.add_throttler('p', 't', rate => 0);
SELECT flow.add_throttler('p', 't', rate => 'NaN');
SELECT flow.add_throttler('p', 't', rate => 1, burst => 0);
SELECT flow.add_throttler('p', 'clicks', rate => 1);
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', throttler => 't'), flow.start_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks', throttler => 't'), flow.start_pipeline('p');

-- None of that was kept.
SELECT flow.get_spec('p') -> 'computations', flow.get_spec('p') -> 'throttlers';

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
