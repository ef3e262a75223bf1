-- Mistakes in sinks.  Each error should name the part and say what to do.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint, url text);
CREATE TABLE copied (LIKE clicks);
CREATE TABLE narrow (user_id bigint);
CREATE TABLE mistyped (user_id date, url text);
CREATE TABLE demanding (LIKE clicks, origin text NOT NULL);
CREATE TABLE by_id (id serial PRIMARY KEY, LIKE clicks);
CREATE TABLE counts (user_id bigint PRIMARY KEY);
CREATE MATERIALIZED VIEW frozen AS TABLE clicks;
CREATE VIEW grouped AS SELECT DISTINCT * FROM clicks;
CREATE FUNCTION look(m clicks) RETURNS void LANGUAGE sql AS '';
SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks');

SELECT flow.add_sink('p', 'clicks');
SELECT flow.add_sink('p', NULL, to_table => 'copied');
SELECT flow.add_sink('p', 'clicks', to_table => 'copied', name => 'clicks');
SELECT flow.add_sink('p', 'clicks', to_table => 'copied', mode => 'insert');
SELECT flow.add_sink('p', 'clicks', to_table => 'clicks');
SELECT flow.add_sink('p', 'clicks', to_table => 'frozen');
SELECT flow.add_sink('p', 'clicks', to_table => 'grouped');

-- Columns
SELECT flow.add_sink('p', 'clicks', to_table => 'narrow');
SELECT flow.add_sink('p', 'clicks', to_table => 'mistyped');
SELECT flow.add_sink('p', 'clicks', to_table => 'demanding');

-- Keys
SELECT flow.add_sink('p', 'clicks', to_table => 'copied', mode => 'upsert');
SELECT flow.add_sink('p', 'clicks', to_table => 'by_id', mode => 'upsert');
SELECT flow.add_sink('p', 'clicks', to_table => 'by_id', mode => 'delete');

-- A computation's state is a table already.
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', outputs => '{counts}', state => 'counts', on_message => 'look'),
       flow.add_sink('p', 'counts', to_table => 'counts', mode => 'upsert'), flow.start_pipeline('p');

-- None of that was kept.
SELECT flow.get_spec('p') -> 'sinks';
SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
