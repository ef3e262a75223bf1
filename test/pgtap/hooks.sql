-- on_init and on_sync.
\ir setup.psql
\ir sales.psql

CREATE FUNCTION f(m sales) RETURNS void RETURN note(m.id::text);
CREATE FUNCTION on_batch(ms sales[]) RETURNS void RETURN note('batch of ' || cardinality(ms));
CREATE FUNCTION on_init() RETURNS void RETURN note('init', flow.parameters() ->> 'name');
CREATE FUNCTION on_sync() RETURNS void RETURN note('sync');
CREATE FUNCTION emits() RETURNS void RETURN flow.emit(ROW(1, 'a', 1));
CREATE FUNCTION asks() RETURNS void RETURN note(flow.key()::text);
CREATE FUNCTION gets() RETURNS void RETURN note(flow.get_state(NULL::totals)::text);
CREATE FUNCTION sets() RETURNS void RETURN flow.set_state(('k1', 1, 1)::totals);
CREATE FUNCTION define(on_message text DEFAULT 'f', on_init text DEFAULT 'on_init', on_sync text DEFAULT 'on_sync',
                       partitions int DEFAULT 1)
RETURNS void
    RETURN flow.add_computation('p', 'c', inputs => '{sales}', group_by => '{k}', outputs => '{results}',
                                state => 'totals', on_message => on_message, on_init => on_init, on_sync => on_sync,
                                partitions => partitions, parameters => '{"name": "c"}');
SELECT sell(1, 3);
SAVEPOINT fixture;

SELECT define();
SELECT is(run(), 'init c, 1, 2, 3, sync', 'on_init comes before the messages, and on_sync after');
SELECT flow.configure('p', '{"max_rows_per_epoch": 2}'), sell(4, 8);
SELECT is(run(), 'init c, 4, 5, sync, 6, 7, sync, 8, sync', 'one is for each job, the other for each epoch');
SELECT unalike(run(), '%sync%', 'an idle job has nothing to sync');

ROLLBACK TO fixture;
SELECT define('on_batch');
SELECT is(run(), 'init c, batch of 3, sync', 'on_sync follows the last batch');

ROLLBACK TO fixture;
SELECT flow.remove('p', 'results_to_results'),
       flow.add_source('p', 'sales', from_table => 'sales', on_message => 'f', on_init => 'on_init',
                       on_sync => 'on_sync', parameters => '{"name": "source"}');
SELECT is(run(), 'init source, 1, 2, 3, sync', 'a source''s handler has both too');

ROLLBACK TO fixture;
SELECT define(partitions => 3), run();
SELECT is((SELECT count(*) FROM notes WHERE note = 'init c'), 3::bigint, 'each partition is a job');

ROLLBACK TO fixture;
SELECT throws_like(format('SELECT define(%s), run()', hook), error, hook || ' is an error')
FROM (VALUES ($$on_init => 'emits'$$, 'on_init cannot emit'),
             ($$on_sync => 'emits'$$, 'on_sync cannot emit'),
             ($$on_init => 'asks'$$, 'on_init has no message, timer or key'),
             ($$on_sync => 'gets'$$, 'on_sync has no message, timer or key'),
             ($$on_sync => 'sets'$$, '%key is not one of the batch'),
             ($$on_init => 'f'$$, '%wrong signature for on_init%')) v (hook, error);

CREATE FUNCTION pass(m sales) RETURNS results RETURN (m.id, m.k, m.v)::results;
CREATE FUNCTION on_result(m results) RETURNS void RETURN note(m.id::text);
SELECT use('pass');
SELECT flow.add_computation('p', 'fused', inputs => '{results}', mode => 'swift', on_message => 'on_result',
                            on_init => 'on_init', parameters => '{"name": "fused"}');
SELECT is(run(), 'init fused, 1, 2, 3', 'a fused computation has its own on_init');

SELECT * FROM finish();
ROLLBACK;
