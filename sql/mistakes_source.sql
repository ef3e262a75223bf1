-- Mistakes in sources.  Each error should name the part and say what to do.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint, at timestamptz);
CREATE VIEW recent AS TABLE clicks;
CREATE SEQUENCE numbers;
CREATE TEMP TABLE scratch (n int);
CREATE TABLE parent (n int);
CREATE TABLE child () INHERITS (parent);
CREATE TABLE copies (LIKE clicks);
CREATE TABLE counts (user_id bigint PRIMARY KEY, n int);
CREATE FUNCTION look(m clicks) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION nothing() RETURNS void LANGUAGE sql AS '';
SELECT flow.create_queue('queue', 'clicks');
SELECT flow.create_pipeline('p');

-- What it reads
SELECT flow.add_source('p', NULL, from_table => 'clicks');
SELECT flow.add_source('p', 's');
SELECT flow.add_source('p', 's', from_table => 'clicks', from_query => 'TABLE clicks');
SELECT flow.add_source('p', 's', from_table => 'recent');
SELECT flow.add_source('p', 's', from_table => 'numbers');
SELECT flow.add_source('p', 's', from_table => 'scratch');
SELECT flow.add_source('p', 's', from_table => 'parent');
SELECT flow.add_source('p', 's', from_table => 'clicks', row_type => 'parent');
SELECT flow.add_source('p', 's', from_table => 'queue', finite => true);
SELECT flow.add_source('p', 's', from_table => 'clicks', finite => true, backfill => false);
SELECT flow.add_source('p', 's', from_table => 'clicks', backfill => NULL);

-- Queries
SELECT flow.add_source('p', 's', from_query => 'clicks');
SELECT flow.add_source('p', 's', from_query => 'SELECT * FROM click');
SELECT flow.add_source('p', 's', from_query => 'SELECT 1; SELECT 2');
SELECT flow.add_source('p', 's', from_query => 'DELETE FROM clicks RETURNING *');
SELECT flow.add_source('p', 's', from_query => 'SELECT 1 AS id', row_type => 'clicks');
SELECT flow.add_source('p', 's', from_query => 'SELECT true AS at', row_type => 'clicks');
SELECT flow.add_source('p', 's', from_query => 'SELECT * FROM clicks a, clicks b'), flow.start_pipeline('p');
SELECT flow.add_source('p', 's', from_query => 'SELECT ROW(1, 2)'), flow.start_pipeline('p');
SELECT flow.add_source('p', 's', from_query => 'TABLE scratch'), flow.start_pipeline('p');

-- Time
SELECT flow.add_source('p', 's', from_table => 'clicks', event_time => 'at');
SELECT flow.add_source('p', 's', from_table => 'clicks', out_of_orderness => '5 s');
SELECT flow.add_source('p', 's', from_table => 'clicks', idle_timeout => '5 s');
SELECT flow.add_source('p', 's', from_table => 'clicks', event_time => 'ts', out_of_orderness => '5 s');
SELECT flow.add_source('p', 's', from_table => 'clicks', event_time => 'user_id', out_of_orderness => '5 s');
SELECT flow.add_source('p', 's', from_table => 'clicks', event_time => 'at +', out_of_orderness => '5 s');
SELECT flow.add_source('p', 's', from_table => 'clicks', event_time => 'max(at)', out_of_orderness => '5 s');
SELECT flow.add_source('p', 's', from_table => 'clicks', event_time => 'clock_timestamp()', out_of_orderness => '5 s');
SELECT flow.add_source('p', 's', from_table => 'clicks', event_time => 'at', out_of_orderness => '-5 s');
SELECT flow.add_source('p', 's', from_table => 'clicks', event_time => 'at', out_of_orderness => '5 s', idle_timeout => '0');

-- Reading again, and holding back
SELECT flow.add_source('p', 's', from_table => 'clicks', rescan_every => '0');
SELECT flow.add_source('p', 's', from_table => 'clicks', rescan_every => '1 h', finite => true);
SELECT flow.add_source('p', 's', from_table => 'clicks', rescan_every => '1 h', backfill => false);
SELECT flow.add_source('p', 's', from_table => 'queue', rescan_every => '1 h');
SELECT flow.add_source('p', 's', from_table => 'clicks', retention => '-1 h');
SELECT flow.add_source('p', 's', from_table => 'clicks', max_drift => '1 h');
SELECT flow.add_source('p', 's', from_table => 'clicks', skip_if => 'id = 1');

-- Handlers
SELECT flow.add_source('p', 's', from_table => 'clicks', outputs => '{counts}');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'nothing');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'look', mode => 'fast');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'look', outputs => '{s}');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'look', mode => 'swift', state => 'counts');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'look', mode => 'swift', on_sync => 'nothing');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'look', state => 'counts');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'look', state => 'counts', partition_by => '{user_id, at}');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'look', outputs => '{counts}',
                       event_time => 'at', out_of_orderness => '0');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'look', outputs => '{clicks}',
                       event_time => 'at', out_of_orderness => '0'), flow.configure('p', '{"partitions": 2}', 's');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'look'),
       flow.add_computation('p', 'c', '{s}', on_message => 'look');
SELECT flow.add_source('p', 's', from_table => 'clicks', on_message => 'look'),
       flow.add_sink('p', 's', to_table => 'copies'), flow.start_pipeline('p');

-- None of that was kept.
SELECT flow.get_spec('p') -> 'sources';
SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
