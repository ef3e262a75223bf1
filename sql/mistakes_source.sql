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

-- None of that was kept.
SELECT flow.get_spec('p') -> 'sources';
SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
