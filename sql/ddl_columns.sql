-- A change to the columns of a pipeline's tables works, or is refused with the pipeline's name.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint, url text, junk text, at timestamptz DEFAULT '2020-01-01Z');
CREATE TABLE counts (user_id bigint PRIMARY KEY, junk text, n int DEFAULT 0);
CREATE TYPE result AS (user_id bigint, n int, click jsonb);
CREATE TABLE results (user_id bigint, n int, click jsonb, junk text);
CREATE FUNCTION tally(m clicks, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.emit(ROW(s.user_id, s.n, to_jsonb(m) - 'at'));
END $$;
SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at', out_of_orderness => '5 s');
SELECT flow.add_computation('p', 'tally', '{clicks}', '{user_id}', '{result}', state => 'counts', on_message => 'tally');
SELECT flow.add_sink('p', 'result', to_table => 'results');

-- Paused, so that there is a backlog.
SELECT flow.start_pipeline('p'), flow.pause_pipeline('p');
CALL flow.wait('p', 'paused');
INSERT INTO clicks VALUES (1, '/old', 'junk');

-- Columns come, go and are renamed.  The backlog reads a new one's default.
ALTER TABLE clicks ADD size int DEFAULT 7, DROP junk;
ALTER TABLE clicks RENAME url TO page;
ALTER TABLE counts ADD label text DEFAULT 'new', DROP junk;
ALTER TABLE results ADD origin text DEFAULT 'flow', DROP junk;
INSERT INTO clicks (user_id, page, size) VALUES (1, '/new', NULL);
SELECT flow.run_pipeline('p');
SELECT * FROM results ORDER BY n;
TABLE counts;

-- A column that is dropped and added again has lost its values in the backlog too.
INSERT INTO clicks (user_id, page) VALUES (2, '/dropped');
ALTER TABLE clicks DROP page, ADD page text;
SELECT flow.run_pipeline('p');
SELECT click FROM results WHERE user_id = 2;

-- A type changes only when no unread row has the old one.
INSERT INTO clicks (user_id) VALUES (3);
ALTER TABLE clicks ALTER size TYPE text;
SELECT flow.run_pipeline('p');
ALTER TABLE clicks ALTER size TYPE text;
ALTER TABLE results ALTER n TYPE bigint;
INSERT INTO clicks (user_id, size) VALUES (3, 'large');
SELECT flow.run_pipeline('p');
SELECT n, click FROM results WHERE user_id = 3 ORDER BY n;

-- Columns that the definition needs
ALTER TABLE clicks DROP at;
ALTER TABLE clicks RENAME at TO ts;
ALTER TABLE clicks RENAME user_id TO id;
ALTER TABLE counts RENAME user_id TO id;
ALTER TABLE counts ALTER user_id TYPE text;
ALTER TABLE counts DROP CONSTRAINT counts_pkey;
ALTER TABLE results ALTER n TYPE date USING NULL;
BEGIN;
ALTER TABLE results DROP n;
ROLLBACK;
BEGIN;
ALTER TABLE results RENAME n TO total;
ROLLBACK;

-- A stopped pipeline goes on capturing, and is checked when it starts.
SELECT flow.stop_pipeline('p');
CALL flow.wait('p', 'stopped');
INSERT INTO clicks (user_id) VALUES (4);
ALTER TABLE clicks RENAME at TO ts;
INSERT INTO clicks (user_id) VALUES (4);
SELECT flow.start_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'ts', out_of_orderness => '5 s');
SELECT flow.run_pipeline('p');
SELECT n FROM counts WHERE user_id = 4;

-- Workers follow a new type of a column that the handler uses.
SELECT flow.start_pipeline('p');
INSERT INTO clicks (user_id) VALUES (4);
CALL flow.wait('p');
ALTER TABLE counts ALTER n TYPE bigint;
INSERT INTO clicks (user_id) VALUES (4);
CALL flow.wait('p');
SELECT n FROM counts WHERE user_id = 4;

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
