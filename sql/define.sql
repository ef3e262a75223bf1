-- Definitions fit a migration: any order, one transaction, and run twice.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint, url text, at timestamptz DEFAULT '2020-01-01Z');
CREATE TABLE counts (user_id bigint PRIMARY KEY, n int DEFAULT 0);
CREATE TABLE results (LIKE counts);
CREATE FUNCTION tally(m clicks, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.emit(ROW(s.user_id, s.n));
END $$;

CREATE PROCEDURE migrate() LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.create_queue('queue', 'clicks');
    PERFORM flow.create_pipeline('p', parameters => '{"limit": 3}');
    PERFORM flow.add_sink('p', 'totals', to_table => 'results');
    PERFORM flow.add_input('p', 'tally', 'queue');
    PERFORM flow.add_computation('p', 'tally', '{clicks}', '{user_id}', '{totals}', state => 'counts', on_message => 'tally');
    PERFORM flow.add_stream('p', 'totals', 'results');
    PERFORM flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at', out_of_orderness => '5 s');
    PERFORM flow.add_source('p', 'queue', from_table => 'queue');
    PERFORM flow.start_pipeline('p');
END $$;

-- A rollback leaves nothing.
BEGIN;
CALL migrate();
ROLLBACK;
SELECT count(*) FROM flow.pipelines;

-- The spec has qualified names.
INSERT INTO clicks VALUES (1);
CALL migrate();
SELECT jsonb_pretty(flow.get_spec('p'));

-- A second run changes nothing, and repeats no row.
INSERT INTO queue VALUES (1);
SELECT flow.get_spec('p') AS spec \gset
CALL migrate();
SELECT flow.get_spec('p') = :'spec';
INSERT INTO clicks VALUES (1);
CALL flow.wait('p');
SELECT * FROM results ORDER BY n;

-- A call that names a part replaces it.
SELECT flow.stop_pipeline('p');
CALL flow.wait('p', 'stopped');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at', out_of_orderness => '1 min');
SELECT flow.get_spec('p') #>> '{sources, clicks, out_of_orderness}';

-- remove() takes out one part, and a computation's inputs with it.
CREATE VIEW parts AS
SELECT string_agg(section || '.' || name, ', ' ORDER BY section, name)
FROM unnest('{sources, computations, inputs, streams, sinks}'::text[]) section,
     jsonb_object_keys(flow.get_spec('p') -> section) name;
TABLE parts;
SELECT flow.remove('p', 'tally');
TABLE parts;
SELECT flow.start_pipeline('p');
SELECT flow.remove('p', name) FROM unnest('{totals_to_results, totals, queue}'::text[]) name;
TABLE parts;

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
