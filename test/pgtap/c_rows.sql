-- Reading and writing columns in C handlers.
\ir setup.psql

CREATE EXTENSION flow_test_handlers;
CREATE DOMAIN tally AS bigint CHECK (VALUE < 1000);
CREATE TABLE items (id int, flag boolean, big bigint, ratio float8, at timestamptz, label varchar, exact numeric);
CREATE TABLE results (exact numeric(10, 1), label text, at timestamptz, ratio float8, big bigint, flag boolean, id int);
CREATE TABLE counts (k int PRIMARY KEY, n tally DEFAULT 0, label text DEFAULT '', previous text);
CREATE PROCEDURE add(first int, last int) LANGUAGE sql AS $$
    INSERT INTO items
    SELECT i, nullif(i % 3, 2)::boolean, i * 1e10, i / 3.0, t(i), repeat('é', i % 200) || i, i / 7.0
    FROM generate_series(first, last) i
$$;

SELECT flow.add_source('p', 'items', from_table => 'items', event_time => 'at', out_of_orderness => '0');
SELECT flow.add_computation('p', 'transform', inputs => '{items}', outputs => '{results}', on_message => 'c_transform');
SELECT flow.add_sink('p', 'results', to_table => 'results');
SELECT flow.add_computation('p', 'accumulate', inputs => '{items}', group_by => '{id % 300}', state => 'counts',
                            on_message => 'c_accumulate');
CALL add(1, 5000);
SELECT run();
CALL add(5001, 10000);
SET LOCAL flow.cache_size = '64kB';
SELECT run();

SELECT bag_eq('SELECT * FROM results WHERE flag IS NOT NULL',
              $$ SELECT round(-exact, 1), label || '!' AS label, at + '1 s' AS at, ratio / 2 AS ratio,
                        big + 1 AS big, NOT flag AS flag, id
                 FROM items WHERE flag IS NOT NULL $$,
              'each accessor reads and writes its type');
SELECT bag_eq('SELECT id FROM results r WHERE num_nonnulls(exact, label, at, ratio, big, flag) = 0',
              'SELECT id FROM items WHERE flag IS NULL', 'an output row starts as NULLs');
SELECT bag_eq('SELECT k, n::bigint, label, previous FROM counts',
              $$ SELECT id % 300, count(*), (array_agg(label::text ORDER BY id DESC))[1],
                        (array_agg(label::text ORDER BY id DESC))[2] AS previous FROM items GROUP BY 1 $$,
              'state is kept, and a value read from it outlasts its replacement');

UPDATE counts SET n = 999;
SELECT throws_ok('CALL add(1, 1); SELECT run()', '23514', NULL, 'a column''s domain is checked');

SELECT * FROM finish();
ROLLBACK;
