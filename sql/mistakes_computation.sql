-- Mistakes in computations.  Each error should name the part and say what to do.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint, url text, at timestamptz, doc json);
CREATE TABLE orders (id bigint);
CREATE TABLE counts (user_id bigint PRIMARY KEY, n int);
CREATE TABLE keyless (user_id bigint, n int);
CREATE TABLE pairs (user_id bigint, url text, PRIMARY KEY (user_id, url));
CREATE UNLOGGED TABLE unlogged (user_id bigint PRIMARY KEY);
CREATE FUNCTION look(m clicks) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION tally(m clicks, INOUT s counts) RETURN s;
CREATE FUNCTION no_inout(m clicks, s counts) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION swapped(INOUT s counts, m clicks) RETURN s;
CREATE PROCEDURE not_a_function(m clicks) LANGUAGE sql AS '';
SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks'), flow.add_source('p', 'orders', from_table => 'orders');

-- Handlers
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'lok');
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => '');
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'not_a_function');
SELECT flow.add_computation('p', 'c', '{clicks, orders}', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', on_message => 'tally');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', state => 'counts', on_message => 'no_inout');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', state => 'counts', on_message => 'swapped');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', state => 'counts', on_message => 'tally', on_timer => 'tally');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', state => 'counts'), flow.start_pipeline('p');

-- Keys and state
SELECT flow.add_computation('p', 'c', '{clicks}', '{userid}', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks, orders}', '{user_id}', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks}', '{doc}', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks}', '{random()}', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks}', '{NULL}', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks}', state => 'counts', on_message => 'tally');
SELECT flow.add_computation('p', 'c', '{clicks}', '{url}', state => 'counts', on_message => 'tally');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id, url}', state => 'counts', on_message => 'tally');
SELECT flow.add_computation('p', 'c', '{clicks}', '{url, user_id}', state => 'pairs', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', state => 'keyless', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', state => 'unlogged', on_message => 'look');
SELECT flow.add_computation('p', name, '{clicks}', '{user_id}', state => 'counts', on_message => 'tally')
FROM unnest('{c, d}'::text[]) name;

-- Inputs and outputs
SELECT flow.add_computation('p', 'clicks', '{clicks}', on_message => 'look');
SELECT flow.add_computation('p', 'c', on_message => 'look'), flow.start_pipeline('p');
SELECT flow.add_computation('p', 'c', '{click}', on_message => 'look'), flow.start_pipeline('p');
SELECT flow.add_computation('p', 'c', '{clicks, clicks}', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', on_message => 'look'),
       flow.add_input('p', 'c', 'orders', group_by => '{id, id}');
SELECT flow.add_computation('p', 'c', '{clicks}', outputs => '{clicks}', on_message => 'look');
SELECT flow.add_computation('p', 'c', '{clicks}', outputs => '{results}', on_message => 'look'), flow.start_pipeline('p');
SELECT flow.add_computation('p', 'c', '{clicks}', outputs => '{counts}'), flow.start_pipeline('p');

-- Options
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', timers => 'wall_clock');
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', timers => 'real_time');
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', in_order => NULL);
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', partitions => 0);
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', state => 'keyless', partitions => 2);
SELECT flow.add_computation('p', 'c', '{clicks}', on_message => 'look', parameters => '1');

-- None of that was kept.
SELECT flow.get_spec('p') -> 'computations';
SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
