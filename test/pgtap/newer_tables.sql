-- What a table can have only on PostgreSQL 17 or 18.
\ir setup.psql
\ir sales.psql

SELECT current_setting('server_version_num')::int >= 170000 AS has_17,
       current_setting('server_version_num')::int >= 180000 AS has_18 \gset

CREATE FUNCTION f(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    s.total := s.total + m.v;
    PERFORM flow.emit(ROW(m.id, m.k, m.v::bigint));
END $$;
CREATE TYPE result AS (id int, k text, v bigint);
SELECT flow.add_stream('p', 'results', row_type => 'result');
SAVEPOINT fixture;

\if :has_17
ALTER TABLE totals ADD times int GENERATED ALWAYS AS (n * 2) STORED;
SELECT use(state => 'totals'), sell(1, 20), run();
ALTER TABLE totals ALTER times SET EXPRESSION AS (n * 3);
SELECT sell(21, 40), run();
SELECT bag_eq('TABLE totals', 'SELECT *, n * 3 FROM expected_totals', 'a state follows SET EXPRESSION');
\else
SELECT skip('this server is older than 17', 1);
\endif

\if :has_18
ROLLBACK TO fixture;
ALTER TABLE totals ADD twice int GENERATED ALWAYS AS (n * 2) VIRTUAL;
SELECT throws_like($$ SELECT use(state => 'totals') $$, '%"twice" of % is virtual', 'a state has no virtual column');
CREATE TABLE other (n int, twice int GENERATED ALWAYS AS (n * 2) VIRTUAL);
SELECT throws_like($$ SELECT flow.add_source('p', 'other', from_table => 'other') $$, '%"twice" of % is virtual',
                   'nor has a source');

ROLLBACK TO fixture;
SELECT use(state => 'totals'), sell(1, 20), run();
SELECT throws_ok('ALTER TABLE sales ADD twice int GENERATED ALWAYS AS (v * 2) VIRTUAL', '2BP01', NULL,
                 'a source cannot gain one');
ALTER TABLE totals ADD twice int GENERATED ALWAYS AS (n * 2) VIRTUAL;
SELECT throws_like('SELECT run()', '%"twice" of % is virtual', 'a stopped pipeline will not run once its state has one');

ROLLBACK TO fixture;
ALTER TABLE results ADD twice bigint GENERATED ALWAYS AS (v * 2) VIRTUAL CHECK (twice < 20);
SELECT use(state => 'totals'), flow.configure('p', '{"on_error": "dead_letter"}', 'c'), sell(1, 20), run();
SELECT bag_eq('SELECT id, twice FROM results', 'SELECT id, v * 2::bigint FROM sales WHERE v < 10',
              'a sink can have one, and its constraint holds');

ROLLBACK TO fixture;
ALTER TABLE totals ADD CHECK (n < 0) NOT ENFORCED;
ALTER TABLE results ADD CHECK (v < 0) NOT ENFORCED;
SELECT use(state => 'totals'), flow.configure('p', '{"on_error": "dead_letter"}', 'c'), sell(1, 20), run();
SELECT bag_eq('TABLE results', 'SELECT id, k, v::bigint FROM sales', 'a check that is not enforced refuses nothing');

ROLLBACK TO fixture;
ALTER TABLE results ADD NOT NULL v NOT VALID;
INSERT INTO sales VALUES (1, 'a', NULL, t(1)), (2, 'a', 2, t(2));
SELECT use(state => 'totals'), flow.configure('p', '{"on_error": "dead_letter"}', 'c'), run();
SELECT is(rows_of('TABLE results'), '(2,a,2)', 'NOT NULL holds for new rows before it is validated');

ROLLBACK TO fixture;
CREATE TABLE stays (room int4range, during tstzrange, n int);
CREATE TABLE booked (LIKE stays, PRIMARY KEY (room, during WITHOUT OVERLAPS));
CREATE FUNCTION book(m stays, INOUT s booked) LANGUAGE sql AS 'SELECT s';
SELECT flow.add_source('p', 'stays', from_table => 'stays');
SELECT throws_ok($$ SELECT flow.add_computation('p', 'book', inputs => '{stays}', group_by => '{room, during}',
                                                state => 'booked', on_message => 'book') $$,
                 '42P16', NULL, 'a key WITHOUT OVERLAPS cannot find a state');
SELECT throws_ok($$ SELECT flow.add_sink('p', 'stays', to_table => 'booked', mode => 'upsert') $$,
                 '42P16', NULL, 'nor the row to upsert');
\else
SELECT skip('this server is older than 18', 9);
\endif

SELECT * FROM finish();
ROLLBACK;
