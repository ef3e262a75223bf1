-- Handlers that return their rows, and the choice among overloads.
\ir setup.psql
\ir sales.psql

SELECT sell(1, 50);
SAVEPOINT fixture;

CREATE FUNCTION f(m sales) RETURNS results LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN m.v > 3 THEN (m.id, m.k, m.v * 2)::results END;
END $$;
SELECT use(), run();
SELECT bag_eq('TABLE results', 'SELECT id, k, v * 2 FROM sales WHERE v > 3', 'a returned row is emitted, and NULL is not');
SELECT throws_like($$ SELECT flow.add_computation('p', 'c', inputs => '{sales}', on_message => 'f'), run() $$,
                   '%returns rows, but there are 0 outputs%', 'it needs one output');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS results LANGUAGE plpgsql AS $$ BEGIN RETURN (NULL, NULL, NULL)::results; END $$;
SELECT use(), run();
SELECT bag_eq('TABLE results', 'SELECT NULL::int, NULL::text, NULL::bigint FROM sales', 'a row of NULLs is a row');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS SETOF results LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(m.id, 'emitted', 0));
    RETURN QUERY SELECT m.id, m.k, i::bigint FROM generate_series(1, m.v) i;
END $$;
SELECT use(), run();
SELECT bag_eq('TABLE results',
              $$ SELECT id, k, generate_series(1, v) FROM sales UNION ALL SELECT id, 'emitted', 0 FROM sales $$,
              'so is a set of any size, beside what the handler emits');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS SETOF results LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT m.id, m.k, i::bigint FROM generate_series(1, 5000) i WHERE m.id <= 3;
END $$;
SET LOCAL work_mem = '64kB';
SELECT use(), run();
SELECT bag_eq('TABLE results', 'SELECT id, k, generate_series(1, 5000) FROM sales WHERE id <= 3', 'even one beyond work_mem');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS TABLE (v numeric, id smallint) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY VALUES (m.v + 0.4, m.id::smallint), (-1, m.id::smallint);
END $$;
SELECT use(), run();
SELECT bag_eq('TABLE results', 'SELECT id, NULL::text, unnest(ARRAY[v, -1]) FROM sales',
              'the columns of RETURNS TABLE go by name, with casts');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales, OUT k text, OUT id int) LANGUAGE plpgsql AS $$ BEGIN k := upper(m.k); id := m.id; END $$;
SELECT use(), run();
SELECT bag_eq('TABLE results', 'SELECT id, upper(k), NULL::bigint FROM sales', 'so do OUT arguments');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS TABLE (id int) LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY SELECT m.id; END $$;
SELECT lives_ok('SELECT use(), run()', 'RETURNS TABLE may have one column');
SELECT bag_eq('SELECT id FROM results', 'SELECT id FROM sales', 'which goes by name too');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS sales LANGUAGE plpgsql AS $$ BEGIN RETURN m; END $$;
CREATE FUNCTION g(m sales) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN 1; END $$;
SELECT throws_like('SELECT use(), run()', '%"at"%', 'a returned column needs a target');
SELECT throws_like($$ SELECT use('g'), run() $$, '%wrong signature%', 'a scalar is not a row');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS void RETURN flow.set_timer(t(0));
CREATE FUNCTION on_timer() RETURNS results RETURN (0, flow.key() ->> 'k', 0)::results;
SELECT use(on_timer => 'on_timer'), run();
SELECT set_eq('SELECT k FROM results', 'SELECT k FROM sales', 'a timer''s handler can return a row');

ROLLBACK TO fixture;
CREATE TABLE refunds (k text, amount int);
CREATE TABLE gifts (k text, worth int);
INSERT INTO refunds SELECT k, id FROM sales WHERE id % 5 = 0;
INSERT INTO gifts SELECT k, 1000 FROM sales WHERE id % 9 = 0;
CREATE FUNCTION f(m sales, INOUT s totals) LANGUAGE plpgsql AS $$ BEGIN s.total := s.total + m.v; END $$;
CREATE FUNCTION f(ms sales[]) RETURNS void RETURN note('batch');
CREATE FUNCTION f(ms refunds[], INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.total := s.total - (SELECT sum(amount) FROM unnest(ms));
END $$;
CREATE FUNCTION f(m gifts) RETURNS results RETURN (0, m.k, m.worth)::results;
SELECT flow.add_source('p', name, from_table => name::regclass) FROM unnest('{refunds, gifts}'::text[]) name;
SELECT flow.add_computation('p', 'c', inputs => '{sales, refunds, gifts}', group_by => '{k}', state => 'totals',
                            on_message => 'f', outputs => '{results}');
SELECT is(run(), '', 'of two overloads for an input, that for a message is chosen');
SELECT bag_eq('SELECT k, total FROM totals',
              'SELECT k, sum(v) FROM (SELECT k, v FROM sales UNION ALL SELECT k, -amount FROM refunds) s GROUP BY k',
              'overloads of different granularities share a state');
SELECT bag_eq('TABLE results', 'SELECT 0, k, worth FROM gifts', 'beside one that returns rows');

SELECT * FROM finish();
ROLLBACK;
