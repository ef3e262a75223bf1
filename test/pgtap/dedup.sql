-- dedup_by lets the first row of a key through, and backfill_where picks the rows to begin with.
\ir setup.psql

CREATE TABLE e (n serial, id text, k int, at timestamptz DEFAULT t(0));
CREATE TABLE copies (LIKE e);
CREATE FUNCTION look(m e) RETURNS void LANGUAGE sql AS 'SELECT note(m.n::text)';
CREATE FUNCTION put(VARIADIC ids text[]) RETURNS void LANGUAGE sql AS 'INSERT INTO e (id) SELECT unnest(ids)';
CREATE FUNCTION remembered() RETURNS bigint
    RETURN (SELECT flow.execute_as(current_user::text::regrole, '', 'SELECT FROM ' || oid::regclass)
            FROM pg_class WHERE relname ~ '^timers_\d+$');
SELECT flow.add_computation('p', 'c', '{e}', on_message => 'look');
SAVEPOINT fixture;

SELECT flow.add_source('p', 'e', from_table => 'e', dedup_by => '{id}'), put('a', 'b', 'a', NULL, NULL);
SELECT is(run(0), '1, 2, 4, 5', 'the first row wins, and NULL keys are never duplicates');
SELECT put('b', 'c', 'c');
SELECT is(run(1e9), '7', 'for ever, and across the backfill');
SELECT is(rows_of('SELECT duplicates, skipped FROM flow.sources, flow.computations'), '(3,3)', 'drops are counted');
SELECT throws_like($$ SELECT flow.add_source('p', 'e', from_table => 'e', dedup_by => '{k}'), run() $$,
                   '%remembers keys, so its dedup_by is fixed', 'another key is refused');
SELECT flow.reset_pipeline('p', true);
SELECT is(run(), '1, 2, 4, 5, 7', 'a reset forgets the keys');

ROLLBACK TO fixture;
ALTER SEQUENCE e_n_seq RESTART;
SELECT flow.add_source('p', 'e', from_table => 'e', dedup_by => '{lower(id)}', dedup_window => '10 s'), run(0), put('a', 'b');
SELECT run(100), put('A');
SELECT is(run(109.9), '', 'within dedup_window a row is a duplicate');
SELECT put('A', 'a');
SELECT is(run(110), '4', 'after it, counted from the first, it is new');
SELECT is(remembered(), 1::bigint, 'and old keys are forgotten');

ROLLBACK TO fixture;
ALTER SEQUENCE e_n_seq RESTART;
INSERT INTO e (id, at) VALUES ('a', t(9)), ('a', t(5)), ('a', t(5)), ('b', NULL);
SELECT flow.add_source('p', 'e', from_table => 'e', dedup_by => '{id, "0 / (n - 7)"}', event_time => 'at',
                       out_of_orderness => '0', on_error => 'dead_letter');
SELECT is(run(), '2', 'in a backfill the first is the earliest');
INSERT INTO e (id, at) VALUES ('a', t(99)), ('b', t(6)), ('c', t(6));
SELECT is(run(), '6', 'a row that failed has claimed no key');
SELECT is(secs(watermark), 6::numeric, 'a duplicate moves no watermark') FROM flow.sources;
SELECT is(rows_of($$ SELECT error FROM flow.dead_letters WHERE message -> 'n' = '7' $$), '("division by zero")',
          'a key that fails is an error of its row');

ROLLBACK TO fixture;
ALTER SEQUENCE e_n_seq RESTART;
SELECT flow.add_source('p', 'e', from_table => 'e', rescan_every => '1 s', dedup_by => '{n}'), put('a'), run(0), put('b');
SELECT is(run(5), '2', 'a rescan gives only the new rows');

-- More keys than the cache holds, in chunks that are sliced by another key
ROLLBACK TO fixture;
SELECT setseed(0.9), flow.configure('p', '{"cache_size": "256kB"}'), flow.add_stream('p', 'copies', 'e'),
       flow.add_source('p', 'e', from_table => 'e', dedup_by => '{id}', event_time => 'at', out_of_orderness => '0'),
       flow.add_computation('p', 'c', '{e}', '{k}', '{copies}', partitions => 4), flow.add_sink('p', 'copies', 'copies');
DO $$
BEGIN
    FOR round IN 1..3 LOOP
        INSERT INTO e (id, k) SELECT floor(random() * 20000), random() * 99 FROM generate_series(1, 10000);
        PERFORM run();
    END LOOP;
END $$;
SELECT bag_eq('TABLE copies', 'SELECT DISTINCT ON (id) * FROM e ORDER BY id, n', 'random rows equal DISTINCT ON');

-- backfill_where
ROLLBACK TO fixture;
ALTER SEQUENCE e_n_seq RESTART;
SELECT flow.add_source('p', 'e', from_table => 'e', backfill_where => $$id LIKE 'a%' -- only those$$), put('a', 'b', 'ab');
SELECT is(run(), '1, 3', 'backfill_where picks the rows of the backfill');
SELECT put('b');
SELECT is(run(), '4', 'and no others');

SELECT * FROM finish();
ROLLBACK;
