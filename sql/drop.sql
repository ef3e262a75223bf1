-- Dropping a pipeline, or the extension, leaves nothing of flow's, and all of the user's.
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
CREATE TABLE tagged (tags text[]) PARTITION BY LIST (tags);
CREATE TABLE all_tagged PARTITION OF tagged DEFAULT;
CREATE FUNCTION remind(m tagged) RETURNS void LANGUAGE sql AS $$ SELECT flow.add_timer('2100-01-01Z') $$;
CREATE FUNCTION expire() RETURNS void LANGUAGE sql AS '';

-- It has a log with an array column, a query's row type, timers, a guard and a dead letter.
CREATE PROCEDURE build() LANGUAGE sql AS $$
    SELECT flow.create_pipeline('p');
    SELECT flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at', out_of_orderness => '5 s');
    SELECT flow.add_computation('p', 'tally', '{clicks}', '{user_id}', '{results}', state => 'counts', on_message => 'tally',
                                in_order => true);
    SELECT flow.add_sink('p', 'results', to_table => 'results');
    SELECT flow.add_source('p', 'tagged', from_table => 'tagged');
    SELECT flow.add_computation('p', 'remind', '{tagged}', on_message => 'remind', on_timer => 'expire');
    SELECT flow.add_source('p', 'query', from_query => 'SELECT 0 AS user_id');
    SELECT flow.add_sink('p', 'query', to_table => 'results');
    INSERT INTO clicks VALUES (1, '', '2020-01-02Z'), (1, '', '2020-01-03Z');
    SELECT flow.run_pipeline('p');
    INSERT INTO clicks VALUES (1);
    INSERT INTO tagged VALUES ('{a}');
    SELECT flow.run_pipeline('p');
$$;

-- Triggers, and whatever is in flow's schema without being part of the extension.
CREATE VIEW leftovers AS
SELECT DISTINCT o.type
FROM (SELECT tableoid, oid FROM pg_class UNION ALL SELECT tableoid, oid FROM pg_type WHERE typtype IN ('c', 'd')) c,
     pg_identify_object(c.tableoid, c.oid, 0) o
WHERE o.schema = 'flow' AND o.name ~ '_\d'
UNION
SELECT 'trigger' FROM pg_trigger g JOIN pg_class c ON c.oid = g.tgrelid WHERE c.relnamespace = 'app'::regnamespace
ORDER BY 1;

CALL build();
TABLE leftovers;
SELECT flow.start_pipeline('p');
SELECT flow.drop_pipeline('p');
TABLE leftovers;

-- A queue belongs to no pipeline, and stays.
SELECT relname FROM pg_class
WHERE relnamespace = 'flow'::regnamespace AND relkind = 'r'
  AND query_to_xml(format('TABLE %s', oid::regclass), false, true, '')::text <> '';
SELECT (SELECT count(*) FROM clicks), (SELECT count(*) FROM counts), (SELECT count(*) FROM results);

-- With rows that this transaction has yet to write
CALL build();
BEGIN;
INSERT INTO clicks VALUES (1);
SELECT flow.drop_pipeline('p');
COMMIT;
TABLE leftovers;

-- The extension, with a working pipeline
CALL build();
SELECT flow.start_pipeline('p');
\set VERBOSITY terse
DROP EXTENSION flow;
DROP EXTENSION flow CASCADE;
TABLE leftovers;
INSERT INTO clicks VALUES (1);
UPDATE counts SET n = 0;

-- It can be created again, and starts empty.
CREATE EXTENSION flow;
SELECT count(*) FROM flow.pipelines;
CALL build();
SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
