-- flow.redrive() feeds each dead letter back once, whole, to the part that failed it.
\ir setup.psql
\ir sales.psql

CREATE TABLE broken AS SELECT;
CREATE FUNCTION is_broken() RETURNS boolean STABLE RETURN EXISTS (TABLE broken);
CREATE FUNCTION f(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s := (s.k, s.n + 1, s.total + m.v);
    PERFORM flow.emit(ROW(m.id, m.k, m.v));
    PERFORM flow.fail_message('not now') WHERE m.v = 0 AND is_broken();
END $$;
CREATE FUNCTION letters() RETURNS text
    RETURN rows_of($$ SELECT computation, count(*), count(*) FILTER (WHERE redriving) FROM flow.dead_letters GROUP BY 1 $$);
SAVEPOINT fixture;

SELECT use(state => 'totals', partitions => 3), sell(1, 1100), run();
SELECT is(flow.redrive('p'), 100::bigint, 'it returns how many');
SELECT is(flow.redrive('p') || letters(), '0(c,100,100)', 'they wait, marked, until the pipeline runs');
SELECT run();
SELECT is(letters(), '(c,100,0)', 'those that fail again go back');

DELETE FROM broken;
SELECT flow.redrive('p', 'c'), flow.configure('p', '{"partitions": 5}', 'c'), sell(1101, 1200), run();
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'once mended they are delivered, also by new partitions');
SELECT bag_eq('SELECT id FROM results', 'SELECT id FROM sales', 'each once');
SELECT is(letters(), '', 'and are gone');
SELECT throws_like($$ SELECT flow.redrive('p', 'nothing') $$, '%no computation or sink named "nothing"', 'a wrong name');

ROLLBACK TO fixture;
SELECT use(state => 'totals'), sell(1, 22), run(), flow.redrive('p');
DELETE FROM flow.dead_letters WHERE message -> 'id' = '11';
DELETE FROM broken;
SELECT run();
SELECT is(rows_of('SELECT id FROM results WHERE v = 0'), '(22)', 'one that is deleted meanwhile is not delivered');

-- What the handler sees
ROLLBACK TO fixture;
CREATE TABLE odd (raw json, nothing jsonb, bounded int[], exact float8, span interval, day date, gone int, old_name text);
CREATE FUNCTION show(o odd) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.fail_message('not now') WHERE is_broken();
    INSERT INTO seen SELECT o, flow.message_id(), flow.system_time();
END $$;
SELECT use(state => 'totals'), flow.add_source('p', 'odd', from_table => 'odd', on_message => 'show'), run(0);
INSERT INTO odd VALUES ('{"a":  1}', 'null', '[0:1]={1,NULL}', 0.1::float8 + 0.2, '-1 day +2 h', '2020-02-01', 1, 'x');
SET LOCAL DateStyle = 'SQL, DMY';
SET LOCAL IntervalStyle = sql_standard;
SET LOCAL extra_float_digits = -5;
SELECT run(7);
RESET DateStyle;
RESET IntervalStyle;
RESET extra_float_digits;
ALTER TABLE odd DROP gone, ADD gone int, ADD new int DEFAULT 5;
CREATE INDEX rewrites ON odd (day);
CLUSTER odd USING rewrites;
ALTER TABLE odd RENAME old_name TO new_name;
CREATE TABLE seen (o odd, id text, arrived timestamptz);
SELECT message_id FROM flow.dead_letters \gset
DELETE FROM broken;
SELECT flow.redrive('p'), run(9);
SELECT results_eq('SELECT o::text, id, arrived FROM seen', format('SELECT o::text, %L, t(7) FROM odd o', :'message_id'),
                  'the same values, id and arrival, whatever the settings and changes of columns');

ROLLBACK TO fixture;
CREATE FUNCTION tell(m sales) RETURNS void RETURN note(m.id::text, secs(flow.event_time())::text, flow.is_late()::text);
SELECT flow.add_computation('p', 'c', '{sales}', '{k}', '{results}', on_message => 'tell', in_order => true);
SELECT sell(10, 10), run(), sell(1, 1), run(), flow.redrive('p');
SELECT is(run(), '1 1 true', 'a late row of in_order is delivered as late');

ROLLBACK TO fixture;
CREATE FUNCTION time_of(m timestamptz) RETURNS timestamptz STABLE RETURN CASE WHEN NOT is_broken() THEN m END;
CREATE FUNCTION key_of(k text) RETURNS text STABLE RETURN k || 1 / (NOT is_broken() OR k = 'k0')::int;
CREATE FUNCTION tell(m sales) RETURNS void RETURN note(flow.key() ->> 'key_of(k)', secs(flow.event_time())::text);
SELECT flow.add_source('p', 'sales', from_table => 'sales', event_time => 'time_of(at)', out_of_orderness => '0');
SELECT flow.add_computation('p', 'c', '{sales}', '{key_of(k)}', '{results}', on_message => 'tell',
                            on_error => 'dead_letter'), sell(6, 7), run();
DELETE FROM broken;
SELECT flow.redrive('p'), run();
SELECT is(rows_of('SELECT note FROM notes'), '("k01 7") ("k11 6")', 'a key and a time that failed are computed anew');

ROLLBACK TO fixture;
CREATE FUNCTION remind(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.n := m.id;
    PERFORM flow.add_timer(t(50));
END $$;
CREATE FUNCTION ring(INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.fail_message('not now') WHERE is_broken();
    PERFORM note(s.k, s.n::text, secs(flow.trigger_time())::text);
END $$;
SELECT use('remind', 'totals', 'ring', 3), sell(1, 2), flow.advance_watermark('p', 'sales', t(60)), run();
DELETE FROM broken;
SELECT flow.redrive('p'), run();
SELECT is(rows_of('SELECT note FROM notes'), '("k1 1 50") ("k4 2 50")', 'a timer fires again, for its key');

-- Parts that run in another's job
ROLLBACK TO fixture;
DELETE FROM broken;
CREATE TABLE copies (LIKE results, CONSTRAINT picky CHECK (v <> 1));
ALTER TABLE results ADD CONSTRAINT picky CHECK (v <> 0);
SELECT use(state => 'totals', partitions => 2), flow.add_sink('p', 'results', 'results', on_error => 'dead_letter'),
       flow.add_computation('p', 'copy', '{results}', outputs => '{copies}', mode => 'swift', on_error => 'dead_letter'),
       flow.add_sink('p', 'copies', 'copies'), sell(1, 110), run();
SELECT is(letters(), '(copy,10,0) (results_to_results,10,0)', 'a sink and a fused stage have letters of their own');
ALTER TABLE results DROP CONSTRAINT picky;
SAVEPOINT with_letters;
ALTER TABLE results RENAME k TO shop;
ALTER TABLE copies RENAME k TO shop;
SELECT flow.redrive('p', 'results_to_results'), run();
SELECT bag_eq('SELECT id, shop FROM results', 'SELECT id, k FROM sales', 'a stream with no log has its renames followed too');
ROLLBACK TO with_letters;
SELECT flow.redrive('p'), run();
SELECT is(letters(), '(copy,10,0)', 'each gets its own');
ALTER TABLE copies DROP CONSTRAINT picky;
SELECT flow.redrive('p', 'copy'), run();
SELECT bag_eq('SELECT id FROM results UNION ALL SELECT id FROM copies', 'SELECT id FROM sales, generate_series(1, 2)',
              'and writes them once');
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'with no effect on the stage before');

ROLLBACK TO fixture;
SET LOCAL client_min_messages = error;
SELECT use(state => 'totals'), sell(1, 30), run(), flow.redrive('p'), flow.reset_pipeline('p', true);
DELETE FROM broken;
SELECT run();
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'a reset calls a redrive off, as the backfill has the rows');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 'sales', from_table => 'sales', finite => true), use(state => 'totals'), sell(1, 30), run();
DELETE FROM broken;
SELECT flow.redrive('p');
SELECT is(flow.pipeline_state('p'), 'stopped', 'a completed pipeline has work again');
SELECT run();
SELECT is(flow.pipeline_state('p') || (SELECT count(*) FROM results), 'completed30', 'and completes again');

SELECT * FROM finish();
ROLLBACK;
