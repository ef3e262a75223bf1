-- Renaming what a pipeline uses is refused, and dropping it is warned of.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
CREATE SCHEMA code;
SET search_path = app, code;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TYPE colour AS ENUM ('red');
CREATE TABLE paints (colour colour);
CREATE TABLE counts (colour colour PRIMARY KEY, n int DEFAULT 0);
CREATE FUNCTION code.tally(m paints, INOUT s counts) LANGUAGE sql AS 'SELECT s.colour, s.n + 1';
CREATE FUNCTION code.other(m paints, INOUT s counts) LANGUAGE sql AS 'SELECT s';
SELECT flow.create_pipeline('p'), flow.add_source('p', 'paints', from_table => 'paints');
SELECT flow.add_computation('p', 'tally', '{paints}', '{colour}', state => 'counts', on_message => 'tally');
SELECT flow.start_pipeline('p');

ALTER FUNCTION tally RENAME TO renamed;
ALTER FUNCTION tally SET SCHEMA app;
ALTER SCHEMA code RENAME TO renamed;
ALTER TYPE colour RENAME TO renamed;
ALTER TYPE colour SET SCHEMA code;

-- These change nothing that it needs.
ALTER FUNCTION tally COST 5;
ALTER FUNCTION other RENAME TO another;
DROP FUNCTION another;

-- A migration may drop a handler and make it again.
BEGIN;
DROP FUNCTION tally;
CREATE FUNCTION code.tally(m paints, INOUT s counts) LANGUAGE sql AS 'SELECT s.colour, s.n + 10';
COMMIT;
INSERT INTO paints VALUES ('red');
CALL flow.wait('p');
TABLE counts;

-- With its things gone it fails, producers do not, and it can be dropped.
DROP TABLE counts CASCADE;
INSERT INTO paints VALUES ('red');
\set VERBOSITY terse
CALL flow.wait('p');
DROP TYPE colour CASCADE;
INSERT INTO paints DEFAULT VALUES;
DROP SCHEMA app, code CASCADE;
SELECT flow.drop_pipeline('p');
\set VERBOSITY default

-- A publication of all tables would carry flow's own.
SET client_min_messages = error;
CREATE PUBLICATION regress_flow_all FOR ALL TABLES;
SET client_min_messages = warning;
SELECT flow.create_pipeline('p');
SELECT relname AS has_no_replica_identity FROM pg_class c
WHERE relnamespace = 'flow'::regnamespace AND relkind = 'r' AND relreplident <> 'f'
  AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary);
SELECT flow.drop_pipeline('p');
DROP PUBLICATION regress_flow_all;
