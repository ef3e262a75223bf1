-- A row that a sink's unique index would refuse fails its own call, and no other.
\ir setup.psql

CREATE TABLE e (id serial, a int, b text);
CREATE TABLE results (n serial UNIQUE, a int UNIQUE, b text CHECK (b <> 'bad'), id int);
CREATE UNIQUE INDEX ON results (lower(b)) INCLUDE (n) WHERE b <> 'any';
CREATE TYPE result AS (a int, b text, id int);
CREATE TABLE expected (LIKE results INCLUDING ALL);

-- Each message has two rows, so that the first of one that fails is taken back.
CREATE FUNCTION rows_for(m e) RETURNS SETOF result LANGUAGE sql
    AS $$ VALUES (m.a, 'any', m.id), (NULL, m.b, m.id) $$;
CREATE SEQUENCE calls;
CREATE FUNCTION f(m e) RETURNS SETOF result LANGUAGE sql AS $$ SELECT nextval('calls'); SELECT rows_for(m) $$;

SELECT setseed(0.25), flow.add_source('p', 'e', from_table => 'e'), flow.add_stream('p', 'out', 'result'),
       flow.add_computation('p', 'c', '{e}', outputs => '{out}', on_message => 'f', on_error => 'dead_letter'),
       flow.add_sink('p', 'out', 'results');
INSERT INTO e (a, b)
SELECT nullif(floor(random() * 9000), 7),
       CASE WHEN random() < 0.02 THEN 'bad' ELSE ('{x, X}'::text[])[i % 2 + 1] || floor(random() * 9000) END
FROM generate_series(1, 6000) i;
SELECT run();

DO $$
DECLARE
    m e;
BEGIN
    FOR m IN SELECT * FROM e ORDER BY id LOOP
        BEGIN
            INSERT INTO expected (a, b, id) SELECT * FROM rows_for(m);
        EXCEPTION WHEN integrity_constraint_violation THEN
        END;
    END LOOP;
END $$;
SELECT bag_eq('SELECT a, b, id FROM results', 'SELECT a, b, id FROM expected', 'as if each call were a statement');
SELECT bag_eq($$ SELECT (message -> 'id')::int FROM flow.dead_letters $$, 'SELECT id FROM e EXCEPT SELECT id FROM expected',
              'the rest are dead letters');
SELECT cmp_ok(last_value, '<', 6000 * 2::bigint, 'which takes one more call of a handler at most') FROM calls;

SELECT * FROM finish();
ROLLBACK;
