-- A graph's definition can run twice in one transaction, and again while it works.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE lines (line text);
CREATE TYPE word AS (word text);
CREATE TABLE counts (word text PRIMARY KEY, n int DEFAULT 0);
CREATE TABLE results (LIKE counts);
CREATE FUNCTION split(m lines) RETURNS SETOF word LANGUAGE sql AS $$ SELECT string_to_table(m.line, ' ') $$;
CREATE FUNCTION shout(m word) RETURNS word RETURN ROW(upper(m.word))::word;
CREATE FUNCTION tally(m word, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.emit(s), flow.set_timer('2100-01-01Z');
END $$;
CREATE FUNCTION nothing() RETURNS void LANGUAGE sql AS '';

-- Each part is named before it exists.
CREATE PROCEDURE migrate() LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.create_pipeline('p');
    PERFORM flow.add_sink('p', 'results', to_table => 'results');
    PERFORM flow.add_timer_stream('p', 'tally', 'later', on_timer => 'nothing', streams => '{loud}');
    PERFORM flow.add_input('p', 'tally', 'loud', priority => 1);
    PERFORM flow.add_computation('p', 'tally', group_by => '{word}', outputs => '{results}', state => 'counts',
                                 on_message => 'tally', on_visit => 'nothing', throttler => 'gentle');
    PERFORM flow.add_computation('p', 'shout', '{words}', outputs => '{loud}', on_message => 'shout', mode => 'swift');
    PERFORM flow.add_source('p', 'lines', from_table => 'lines', on_message => 'split', outputs => '{words}');
    PERFORM flow.add_stream('p', 'words', 'word'), flow.add_stream('p', 'loud', 'word', depends_on => '{words}');
    PERFORM flow.add_throttler('p', 'gentle', rate => 1000);
    PERFORM flow.configure('p', '{"partitions": 3}', 'tally');
    PERFORM flow.start_pipeline('p');
END $$;

INSERT INTO lines VALUES ('to be');
BEGIN;
CALL migrate();
INSERT INTO lines VALUES ('or not');
CALL migrate();
INSERT INTO lines VALUES ('to be');
COMMIT;
CALL flow.wait('p');
SELECT * FROM results ORDER BY word, n;

-- On the working pipeline it installs nothing.
SELECT version FROM flow.pipeline \gset
BEGIN;
CALL migrate();
CALL migrate();
COMMIT;
SELECT version = :version FROM flow.pipeline;

-- A change may pass through graphs that are not whole, and be undone before the commit.
BEGIN;
SELECT flow.remove('p', 'gentle'), flow.remove('p', 'words'), flow.remove('p', 'results_to_results');
CALL migrate();
COMMIT;
INSERT INTO lines VALUES ('to');
CALL flow.wait('p');
SELECT * FROM results WHERE word = 'TO' ORDER BY n;
SELECT count(*) FROM flow.timers;

-- So may the pipeline be dropped and made again.
BEGIN;
SELECT flow.add_throttler('p', 'unused', rate => 1), flow.drop_pipeline('p');
TRUNCATE counts, results;
CALL migrate();
CALL migrate();
COMMIT;
CALL flow.wait('p');
SELECT * FROM counts ORDER BY word;

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
