-- on_visit.
\ir setup.psql
\ir sales.psql

CREATE FUNCTION f(m sales, INOUT s totals) LANGUAGE plpgsql AS $$ BEGIN s.total := s.total + m.v; END $$;
CREATE FUNCTION visit(INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    ASSERT flow.stream_id() = 'visits' AND flow.key() ->> 'k' = s.k AND flow.state_exists();
    s.n := s.n + 1;
    PERFORM flow.emit(ROW(secs(flow.event_time()), s.k, s.total));
    s := CASE WHEN s.total >= 0 THEN s END;
END $$;
CREATE FUNCTION visit_batch(ss totals[]) RETURNS SETOF results LANGUAGE sql AS $$
    SELECT note(cardinality(ss)::text);
    SELECT flow.set_state((k, n + 1, total)::totals) FROM unnest(ss);
    SELECT 0, k, total FROM unnest(ss);
$$;
CREATE FUNCTION define(on_visit text DEFAULT 'visit', partitions int DEFAULT 1, inputs text[] DEFAULT '{sales}') RETURNS void
    RETURN flow.add_computation('p', 'c', inputs => inputs, group_by => '{k}', state => 'totals', outputs => '{results}',
                                on_message => 'f', on_visit => on_visit, visit_every => '100 s', partitions => partitions);
CREATE FUNCTION visits(clock numeric) RETURNS bigint LANGUAGE sql AS $$ SELECT run(clock); SELECT count(*) FROM results $$;
CREATE VIEW passes AS SELECT n, count(*) FROM totals GROUP BY n;
INSERT INTO totals (k) SELECT 'x' || i FROM generate_series(1, 200) i;
ANALYZE totals;
SAVEPOINT fixture;

SELECT define();
SELECT results_eq('SELECT visits(s) FROM unnest(ARRAY[0, 25, 50, 50, 100, 150]) s',
                  'SELECT unnest(ARRAY[0, 50, 100, 100, 200, 300]::bigint[])', 'a pass is spread over its period');
SELECT run(200);
SELECT is(rows_of('TABLE passes'), '(2,200)', 'and visits each key once, resuming where it was');
SELECT is(rows_of('SELECT DISTINCT id FROM results'), '(25) (50) (100) (150) (200)', 'a visit''s event time is the clock');
SELECT is(rows_of('SELECT visits, messages_in FROM flow.computations'), '(400,0)', 'visits are counted');
SELECT is(visits(9000), 600::bigint, 'missed passes are not made up for');

ROLLBACK TO fixture;
SET LOCAL flow.cache_size = '64kB';
SELECT define(partitions => 3), flow.configure('p', '{"max_rows_per_epoch": 7}'), run(0), run(40), run(100);
SELECT is(rows_of('TABLE passes'), '(1,200)', 'partitions share a pass, in epochs of any size');

ROLLBACK TO fixture;
SELECT define(), run(0), run(100), run(150);
DELETE FROM totals WHERE k < 'x5';
INSERT INTO sales VALUES (1, 'a', 5, t(1)), (2, 'z', -1, t(2));
SELECT run(160), run(200);
SELECT bag_eq('SELECT k FROM totals WHERE n = 0', $$ VALUES ('a') $$, 'a new key behind the pass waits for the next');
SELECT is(rows_of($$ SELECT k, v FROM results WHERE k = 'z' UNION ALL SELECT k, 0 FROM totals WHERE k = 'z' $$), '(z,-1)',
          'one ahead is visited, and a visit can delete its state');

ROLLBACK TO fixture;
SELECT define('visit_batch'), run(0);
SELECT is(run(100), '200', 'a handler can take a batch of visits');
SELECT is(rows_of('TABLE passes'), '(1,200)', 'and set their states');

ROLLBACK TO fixture;
SELECT flow.remove('p', 'sales');
SELECT flow.add_computation('p', 'c', state => 'totals', on_visit => 'visit', visit_every => '100 s', outputs => '{results}');
SELECT run(0), run(100), run(200);
SELECT is(rows_of('TABLE passes'), '(2,200)', 'a visitor needs no input');

ROLLBACK TO fixture;
CREATE FUNCTION on_result(m results) RETURNS void RETURN note(flow.is_late()::text);
SELECT flow.add_source('p', 'sales', from_table => 'sales', finite => true), define(partitions => 2), sell(1, 100);
SELECT flow.add_computation('p', 'next', inputs => '{results}', on_message => 'on_result'), run(0);
SELECT bag_eq('SELECT k, v FROM results', $$ SELECT k, total FROM expected_totals UNION ALL SELECT 'x' || generate_series(1, 200), 0 $$,
              'when the inputs end, a last pass sees the final states');
SELECT is(rows_of('SELECT note, count(*) FROM notes GROUP BY 1'), '(false,204)', 'its rows reach the next stage on time');
SELECT is(flow.pipeline_state('p'), 'completed', 'and the pipeline completes');

SELECT * FROM finish();
ROLLBACK;
