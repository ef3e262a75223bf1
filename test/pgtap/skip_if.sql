-- skip_if and parameters.
\ir setup.psql
\ir sales.psql

CREATE FUNCTION f(m sales) RETURNS results RETURN (m.id, m.k, m.v)::results;
CREATE FUNCTION on_batch(ms sales[]) RETURNS SETOF results LANGUAGE sql AS $$ SELECT id, k, v FROM unnest(ms) $$;
CREATE FUNCTION define(skip_if text, on_message text DEFAULT 'f') RETURNS void
    RETURN flow.add_computation('p', 'c', inputs => '{sales}', group_by => '{k}', outputs => '{results}', state => 'totals',
                                on_message => on_message, skip_if => skip_if, partitions => 3);
CREATE FUNCTION skipped(name text DEFAULT 'c') RETURNS bigint
    RETURN (SELECT skipped FROM flow.computations WHERE computation = name);
SELECT sell(1, 100);
SAVEPOINT fixture;

SELECT define('nullif(v, 0) < 5'), run(), sell(101, 200), run();
SELECT bag_eq('SELECT id FROM results', 'SELECT id FROM sales WHERE v = 0 OR v >= 5', 'a message is skipped if it is true, not if NULL');
SELECT is(skipped(), (SELECT count(*) FROM sales WHERE v BETWEEN 1 AND 4), 'and is counted once');
SELECT flow.configure('p', '{"skip_if": "id > 205"}', 'c'), sell(201, 210), run();
SELECT is(rows_of('SELECT id FROM results WHERE id > 200'), '(201) (202) (203) (204) (205)', 'configure changes it');
SELECT is(rows_of('SELECT secs(watermark) FROM flow.computations'), '(210)', 'a skipped message still moves the watermark');

ROLLBACK TO fixture;
INSERT INTO sales VALUES (0, NULL, 0, t(0));
SELECT define('k IS NULL OR v > 2', 'on_batch'), run();
SELECT bag_eq('SELECT id FROM results', 'SELECT id FROM sales WHERE v <= 2 AND id > 0', 'it is in no batch, and needs no key');

ROLLBACK TO fixture;
SELECT throws_like($$ SELECT define('1 / v > 0'), run() $$, 'division by zero', 'its error is the message''s');
SELECT throws_like($$ SELECT define('nope'), run() $$, '%"nope"%', 'its columns must exist');
SELECT throws_like($$ SELECT define('v'), run() $$, '%skip_if is of type integer', 'and it must be a condition');

SELECT flow.add_source('p', 'sales', from_table => 'sales', event_time => 'at', out_of_orderness => '0', skip_if => 'v < 5');
SELECT define('id % 2 = 0'), run(), sell(101, 200);
INSERT INTO sales VALUES (0, 'a', 0, NULL);
SELECT run();
SELECT bag_eq('SELECT id FROM results', 'SELECT id FROM sales WHERE v >= 5 AND id % 2 = 1',
              'a source skips rows of its backfill and new ones, which need no event time');

ROLLBACK TO fixture;
CREATE TABLE kept (LIKE results);
SELECT define(NULL), flow.add_sink('p', 'kept', to_table => 'kept');
SELECT flow.add_computation('p', 'filter', inputs => '{results}', outputs => '{kept}', mode => 'swift', skip_if => 'v < 5'), run();
SELECT bag_eq('SELECT id FROM kept', 'SELECT id FROM sales WHERE v >= 5', 'a fused passthrough with skip_if is a filter');
SELECT is(skipped('filter'), (SELECT count(*) FROM sales WHERE v < 5), 'which counts too');
SELECT bag_eq('SELECT id FROM results', 'SELECT id FROM sales', 'and leaves the stream''s other readers alone');

ROLLBACK TO fixture;
CREATE FUNCTION tell(m sales) RETURNS results RETURN (m.id, flow.parameters(), 0)::results;
CREATE FUNCTION retell(m results) RETURNS void RETURN note(m.k, flow.parameters()::text);
SELECT flow.configure('p', '{"parameters": {"a": 1, "b": 1}}');
SELECT flow.add_computation('p', 'c', inputs => '{sales}', outputs => '{results}', on_message => 'tell',
                            parameters => '{"b": null}', skip_if => 'id < 100');
SELECT flow.add_computation('p', 'fused', inputs => '{results}', mode => 'swift', on_message => 'retell', parameters => '{"a": 3}');
SELECT is(run(), '{"a": 1, "b": null} {"a": 3, "b": 1}', 'each computation''s parameters are laid over the pipeline''s');
SELECT flow.configure('p', '{"parameters": {"b": 4}}', 'fused'), sell(101, 101);
SELECT is(run(), '{"a": 1, "b": null} {"a": 3, "b": 4}', 'and what is configured over those');

SELECT * FROM finish();
ROLLBACK;
