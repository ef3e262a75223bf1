-- LANGUAGE sql handlers.  flow runs some as one query that it rescans, which must not show.
\ir setup.psql
\ir sales.psql

CREATE TABLE prices (k text, price int);
INSERT INTO prices SELECT 'k' || i % 3, i FROM generate_series(1, 9) i;
CREATE INDEX ON prices (price);
CREATE VIEW dear AS SELECT * FROM prices WHERE price > 4;
CREATE TABLE journal (id int);
CREATE FUNCTION message_secs() RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN secs(flow.event_time()); END $$;
CREATE FUNCTION up_to(n int) RETURNS SETOF int IMMUTABLE LANGUAGE sql AS $$ SELECT generate_series(1, n) OFFSET 0 $$;
CREATE FUNCTION journal_size() RETURNS bigint STABLE RETURN (SELECT count(*) FROM journal);
CREATE FUNCTION write(id int) RETURNS int LANGUAGE sql AS $$ INSERT INTO journal VALUES (id) RETURNING id $$;
CREATE FUNCTION nothing(m sales) RETURNS void RETURN note('nothing');
SELECT use('nothing', 'totals'), run(), sell(1, 30);

-- What the pipeline leaves in the tables, or its error.  It is then undone.
CREATE FUNCTION outcome(definition text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE definition;
    PERFORM use(state => 'totals'), run();
    RAISE 'rows: %', rows_of('TABLE results') || rows_of('TABLE totals') || rows_of('TABLE journal');
EXCEPTION WHEN OTHERS THEN
    RETURN SQLERRM;
END $$;

-- The twin is a PL/pgSQL handler that has PostgreSQL call the same function.
CREATE FUNCTION like_twin(head text, body text, options text DEFAULT '') RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    definition text := format('%s LANGUAGE sql %s %s', head, options,
                              CASE WHEN body ~ '^(BEGIN|RETURN)' THEN body ELSE format('AS %L', body) END);
    twin text := outcome(format(
        'CREATE FUNCTION called%s; '
        'CREATE FUNCTION f%s LANGUAGE plpgsql AS $f$ BEGIN %s; END $f$', definition, head,
        format(CASE WHEN head ~ 'INOUT' THEN 's := called(%s, s)'
                    WHEN head ~ 'void' THEN 'PERFORM called(%s)'
                    WHEN head ~ 'SETOF|TABLE' THEN 'RETURN QUERY SELECT * FROM called(%s)'
                    ELSE 'RETURN called(%s)' END, substring(head, '\w+'))));
BEGIN
    RETURN is(outcome('CREATE FUNCTION f' || definition), CASE WHEN twin LIKE 'rows: (%' THEN twin ELSE 'no twin: ' || twin END,
              concat_ws(' ', head, options, regexp_replace(body, '\s+', ' ', 'g')));
END $$;

SELECT like_twin('(m sales) RETURNS ' || result, body, volatility)
FROM (VALUES ('results', 'VOLATILE'), ('SETOF results', 'STABLE')) r (result, volatility), unnest(ARRAY[
    'SELECT m.id, m.k, m.v * 2 WHERE m.v > 3',
    'SELECT ($1).id, ($1).k, 1.6',
    'SELECT 1, ''a'', NULL::int',
    'SELECT (m.id, m.k, m.v)::results',
    'SELECT m.id, flow.message_id(), secs(flow.event_time()) WHERE flow.event_time() > t(9)',
    'SELECT m.id, m.k, generate_series(1, m.v)',
    'SELECT m.id, m.k, up_to(m.v)',
    'SELECT m.id, m.k, generate_series(1, 9) LIMIT m.v OFFSET m.id % 3',
    'SELECT m.id, m.k, generate_series(1, m.v) ORDER BY 3 DESC',
    'SELECT m.id, m.k, i FROM generate_series(1, m.v) i',
    'SELECT m.id, m.k, i FROM generate_series(1, m.v) i ORDER BY i % 3, i LIMIT 2',
    'SELECT m.id, m.k, i FROM up_to(m.v) i',
    'SELECT m.id, m.k, i FROM generate_series(1, message_secs()) i',
    'SELECT m.id, m.k, i FROM generate_series(1, secs(flow.event_time())::int) i',
    'SELECT m.id, x, 0 FROM (VALUES (m.k), (m.k || ''!'')) v (x)',
    'VALUES (m.id, m.k, 1), (m.id, m.k, m.v)',
    'SELECT m.id, m.k, (SELECT m.v + 1)',
    'SELECT m.id, m.k, (SELECT message_secs())',
    'SELECT m.id, m.k, sum(m.v)',
    'SELECT m.id, m.k, 1 HAVING m.v > 3',
    'SELECT m.id, m.k, 1 GROUP BY ()',
    'SELECT m.id, m.k, 1 UNION SELECT m.id, m.k, m.v ORDER BY 3',
    'SELECT m.id, m.k, m.v UNION ALL SELECT 0, k, price FROM prices WHERE price = m.v',
    'SELECT DISTINCT m.id, m.k, i % 3 FROM generate_series(1, m.v) i ORDER BY 3',
    'SELECT m.id, m.k, sum(i) OVER (ORDER BY i) FROM generate_series(1, m.v) i',
    'WITH w AS MATERIALIZED (SELECT m.v AS x) SELECT m.id, m.k, a.x + b.x FROM w a, w b',
    'WITH RECURSIVE r (i) AS (SELECT m.v UNION ALL SELECT i - 2 FROM r WHERE i > 0) SELECT m.id, m.k, i FROM r'
]) body;

SELECT like_twin('(m sales) RETURNS SETOF results', body, 'STABLE') FROM unnest(ARRAY[
    'SELECT m.id, k, price FROM prices WHERE k = m.k',
    'SELECT 0, k, price FROM prices',
    'SELECT m.id, k, price FROM dear WHERE price <> m.v ORDER BY price DESC LIMIT 2',
    'SELECT m.id, m.k, max(price) FROM prices WHERE price < m.v',
    'SELECT m.id, k, sum(price * m.v) FROM prices GROUP BY k',
    'SELECT m.id, k, count(*) FILTER (WHERE price > m.v) FROM prices GROUP BY ROLLUP (k)',
    'SELECT m.id, a.k, b.price FROM prices a JOIN prices b ON a.price = b.price + m.v',
    'SELECT m.id, a.k, b.price FROM prices a FULL JOIN (SELECT * FROM prices WHERE price > m.v) b USING (price)',
    'SELECT m.id, k, price FROM prices WHERE price NOT IN (SELECT generate_series(1, m.v))',
    'SELECT m.id, m.k, 0 WHERE EXISTS (SELECT FROM prices WHERE price = m.v)',
    'SELECT m.id, k, price FROM prices EXCEPT SELECT m.id, k, price FROM prices WHERE price < m.v'
]) body;

SELECT like_twin(head, body, options) FROM (VALUES
    ('(m sales) RETURNS results', 'RETURN (m.id, m.k, m.v)::results', ''),
    ('(m sales) RETURNS results', 'RETURN CASE WHEN m.v > 3 THEN (m.id, m.k, m.v)::results END', 'IMMUTABLE STRICT'),
    ('(m sales) RETURNS results', 'BEGIN ATOMIC SELECT m.id, k, price FROM dear WHERE k = m.k ORDER BY price; END', 'STABLE'),
    ('(m sales) RETURNS results', 'BEGIN ATOMIC SELECT write(m.id); SELECT m.id, m.k, journal_size(); END', ''),
    ('(m sales) RETURNS results', 'SELECT m.id, current_setting(''work_mem''), 0', 'SET work_mem = ''77MB'''),
    ('(m sales) RETURNS results', 'SELECT m.id, current_user, 0', 'SECURITY DEFINER'),
    ('(m sales) RETURNS TABLE (v int, k text)', 'SELECT i, m.k FROM generate_series(1, m.v) i', ''),
    ('(m sales) RETURNS SETOF results', 'SELECT r FROM (SELECT (m.id, m.k, m.v)::results AS r) s', ''),
    ('(m sales) RETURNS SETOF results', 'SELECT m.id, m.k, count(*) FROM journal HAVING write(m.id) > 0', ''),
    ('(m sales) RETURNS SETOF results', 'SELECT m.id, k, price FROM prices WHERE price = m.v FOR SHARE', ''),
    ('(m sales) RETURNS results', 'SELECT write(m.id), m.k, journal_size()', ''),
    ('(m sales) RETURNS results', 'INSERT INTO journal VALUES (m.id) RETURNING id, m.k, journal_size()', ''),
    ('(m sales) RETURNS results', 'WITH w AS (INSERT INTO journal VALUES (m.v) RETURNING id) SELECT m.id, m.k, id FROM w', ''),
    ('(m sales) RETURNS void', 'INSERT INTO journal SELECT count(*) + m.v FROM journal', ''),
    ('(m sales) RETURNS void', 'SELECT flow.emit(ROW(m.id, m.k, generate_series(1, m.v)))', ''),
    ('(m sales) RETURNS void', 'SELECT flow.emit(ROW(m.id, k, price)) FROM prices WHERE k = m.k', ''),
    ('(m sales) RETURNS void', 'RETURN flow.set_state((m.k, (flow.get_state(NULL::totals)).n + 1, m.v)::totals)', ''),
    ('(m sales, INOUT s totals)', 'SELECT s.k, s.n + 1, s.total + m.v', ''),
    ('(m sales, INOUT s totals)', 'SELECT s.k, s.n + 1, s.total + m.v WHERE m.v > 1', 'STRICT'),
    ('(m sales, INOUT s totals)', 'RETURN CASE WHEN m.v > 1 THEN (s.k, s.n + 1, m.v)::totals END', ''),
    ('(m sales, INOUT s totals)', 'SELECT s.k, s.n + 1, s.total + sum(price) FROM prices WHERE price > m.v - 3', 'STABLE'),
    ('(ms sales[], INOUT s totals)', 'SELECT s.k, s.n + count(*), s.total + sum(v) FROM unnest(ms)', ''),
    ('(ms sales[]) RETURNS SETOF results', 'SELECT id, k, v FROM unnest(ms) JOIN prices USING (k)', 'STABLE'),
    ('(ms sales[]) RETURNS SETOF results', 'SELECT i, flow.key(i) ->> ''k'', ms[i].v FROM generate_subscripts(ms, 1) i', '')
) v (head, body, options);

SELECT is(outcome($$ CREATE FUNCTION f(m sales) RETURNS results RETURN (m.id, m.k, 1 / (m.id - 20))::results $$),
          'division by zero', 'an error reaches the caller');
SELECT alike(outcome($$ CREATE FUNCTION f(m sales) RETURNS SETOF results STABLE LANGUAGE sql
                        AS 'SELECT m.id, k, total FROM totals' $$), '%own state%', 'the state table cannot be read');

SELECT * FROM finish();
ROLLBACK;
