-- The order of separate transactions.  These must commit, so the test cleans up after itself.
\set ON_ERROR_STOP on
SELECT no_plan();
CREATE SCHEMA commit_order;
SET search_path = commit_order, public;

CREATE TABLE a (n int, at timestamptz DEFAULT '2020-01-01Z');
CREATE TABLE b (LIKE a INCLUDING DEFAULTS);
CREATE TABLE seen (place serial, n int, late boolean);
CREATE FUNCTION see(m a) RETURNS void LANGUAGE sql AS 'INSERT INTO seen VALUES (DEFAULT, m.n, flow.is_late())';
CREATE FUNCTION see(m b) RETURNS void LANGUAGE sql AS 'INSERT INTO seen VALUES (DEFAULT, m.n, flow.is_late())';
CREATE FUNCTION run(clock timestamptz DEFAULT NULL) RETURNS int[] LANGUAGE sql AS $$
    DELETE FROM seen;
    SELECT flow.run_pipeline('commit_order', clock);
    SELECT ARRAY(SELECT n FROM seen ORDER BY place);
$$;

SELECT flow.create_pipeline('commit_order');
SELECT flow.add_source('commit_order', name, from_table => name::regclass, event_time => 'at',
                       out_of_orderness => '0')
FROM unnest('{a, b}'::text[]) name;
SELECT flow.add_computation('commit_order', 'c', inputs => '{a, b}', on_message => 'see');
SELECT flow.run_pipeline('commit_order', '2020-06-01Z');

CREATE PROCEDURE alternate() LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1..30 LOOP
        EXECUTE format('INSERT INTO %s VALUES ($1)', CASE WHEN i % 5 IN (0, 2) THEN 'a' ELSE 'b' END) USING i;
        COMMIT;
    END LOOP;
END $$;

CALL alternate();
SELECT is(run('2020-06-01Z'), ARRAY(SELECT generate_series(1, 30)), 'commits to two tables keep their order');
CALL alternate();
SELECT is(run(), ARRAY(SELECT generate_series(1, 30)), 'on the real clock too');
CALL alternate();
SET flow.max_rows_per_epoch = 1;
SELECT is(run(), ARRAY(SELECT generate_series(1, 30)), 'and across epochs');
RESET flow.max_rows_per_epoch;

INSERT INTO a VALUES (1);
INSERT INTO b SELECT generate_series(2, 9000);
BEGIN;
INSERT INTO a SELECT -generate_series(1, 9000);
ROLLBACK;
INSERT INTO a VALUES (9001);
SELECT ok(run() = ARRAY(SELECT generate_series(1, 9001)), 'a large commit keeps its place, and a rollback has none');

BEGIN;
INSERT INTO a VALUES (1);
SET TRANSACTION READ ONLY;
COMMIT;
BEGIN;
SELECT flow.run_pipeline('commit_order');
ROLLBACK;
SELECT is(run(), '{1}', 'a run that is rolled back consumes nothing');

INSERT INTO a VALUES (1, '2020-01-03Z');
INSERT INTO a VALUES (2, '2020-01-02Z');
SELECT flow.run_pipeline('commit_order');
SELECT ok((SELECT late FROM seen WHERE n = 2), 'the watermark moves between transactions that are read together');

-- This timer is due by the time of the run, but was not when the second row arrived.
CREATE FUNCTION postpone(m a) RETURNS void
    RETURN CASE m.n WHEN 1 THEN flow.set_timer(statement_timestamp()) ELSE flow.cancel_timers() END;
CREATE FUNCTION time_out() RETURNS void LANGUAGE sql AS 'INSERT INTO seen VALUES (DEFAULT, -1)';
SELECT flow.add_computation('commit_order', 'timeout', inputs => '{a}', on_message => 'postpone',
                            on_timer => 'time_out', timers => 'real_time');
INSERT INTO a VALUES (1);
INSERT INTO a VALUES (2);
SELECT is(run(), '{1, 2}', 'a real_time timer waits for the messages that arrived before it');

SELECT flow.drop_pipeline('commit_order');
SET client_min_messages = warning;
DROP SCHEMA commit_order CASCADE;
SELECT * FROM finish();
