-- No change to a pipeline's tables makes it miss rows in silence.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

-- Prints a statement's error with no ids in it.
CREATE FUNCTION try(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    detail text;
    hint text;
BEGIN
    EXECUTE statement;
    RETURN 'allowed';
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    RETURN regexp_replace(concat_ws(E'\n', SQLERRM, nullif(detail, ''), nullif(hint, '')), '(capture|guard)_\d+', '\1_N', 'g');
END $$;

CREATE TABLE clicks (user_id bigint, url text, at timestamptz DEFAULT '2020-01-01Z');
CREATE TABLE counts (user_id bigint PRIMARY KEY, n int DEFAULT 0);
CREATE TABLE results (LIKE counts);
CREATE FUNCTION tally(m clicks, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.emit(ROW(s.user_id, s.n));
END $$;
CREATE TABLE parted (n int) PARTITION BY LIST (n);
CREATE TABLE parted_1 PARTITION OF parted FOR VALUES IN (1);
CREATE TABLE copied (n int);
SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at', out_of_orderness => '5 s');
SELECT flow.add_computation('p', 'tally', '{clicks}', '{user_id}', '{results}', state => 'counts', on_message => 'tally');
SELECT flow.add_sink('p', 'results', to_table => 'results');
SELECT flow.add_source('p', 'parted', from_table => 'parted'), flow.add_sink('p', 'parted', to_table => 'copied');
SELECT flow.start_pipeline('p'), flow.pause_pipeline('p');
CALL flow.wait('p', 'paused');

-- flow's triggers
SELECT try('ALTER TABLE clicks DISABLE TRIGGER ALL');
SELECT try('ALTER TABLE clicks ENABLE TRIGGER ALL');
SELECT try('ALTER TABLE parted_1 DISABLE TRIGGER USER');
SELECT try('ALTER TABLE counts DISABLE TRIGGER ALL');
SELECT try(format('ALTER TRIGGER %I ON clicks RENAME TO mine', tgname)) FROM pg_trigger WHERE tgrelid = 'clicks'::regclass;
SELECT try(format('DROP TRIGGER %I ON clicks', tgname)) FROM pg_trigger WHERE tgrelid = 'clicks'::regclass;
SELECT try(format('DROP TRIGGER %I ON counts', tgname)) FROM pg_trigger WHERE tgrelid = 'counts'::regclass;

-- A partition is attached empty.
CREATE TABLE parted_2 AS SELECT 2 AS n;
ALTER TABLE parted ATTACH PARTITION parted_2 FOR VALUES IN (2);
TRUNCATE parted_2;
ALTER TABLE parted ATTACH PARTITION parted_2 FOR VALUES IN (2);
INSERT INTO parted_2 VALUES (2);

-- Inheritance
CREATE TABLE child () INHERITS (clicks);
CREATE TABLE child (LIKE clicks);
ALTER TABLE child INHERIT clicks;
CREATE TABLE counts_child () INHERITS (counts);

-- Whole tables
ALTER TABLE clicks RENAME TO taps;
ALTER TABLE counts RENAME TO totals;
ALTER TABLE results SET SCHEMA public;
ALTER TABLE counts SET UNLOGGED;
BEGIN;
ALTER SCHEMA app RENAME TO application;
ROLLBACK;

-- A source may gain a column that its sink lacks.
ALTER TABLE parted ADD label text;
INSERT INTO parted VALUES (1, 'one');

-- Maintenance does no harm, and all still works.
INSERT INTO clicks VALUES (1);
SELECT flow.run_pipeline('p');
CREATE INDEX ON counts (n);
VACUUM FULL clicks, counts, results;
INSERT INTO clicks VALUES (1);
SELECT flow.run_pipeline('p');
TABLE counts;
SELECT * FROM copied ORDER BY n;

-- A table can be dropped, and the pipeline then says which it lacks.
DROP TABLE copied;
SELECT flow.run_pipeline('p');
DROP TABLE parted;
SELECT flow.run_pipeline('p');

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
