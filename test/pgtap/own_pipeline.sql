-- A handler cannot change a pipeline, as that would move the cursors under its epoch.
\ir setup.psql
\ir sales.psql

CREATE FUNCTION f(m sales) RETURNS results LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.configure('p', '{"partitions": 5}', 'c') WHERE m.id = 3;
    RETURN (m.id, m.k, m.v)::results;
END $$;
SELECT use(), sell(1, 20);
SELECT throws_like('SELECT run()', '%cannot be changed from a handler%', 'the change is refused');

CREATE OR REPLACE FUNCTION f(m sales) RETURNS results RETURN (m.id, m.k, m.v)::results;
SELECT run();
SELECT bag_eq('SELECT id FROM results', 'SELECT id FROM sales', 'and nothing is lost or repeated');

SELECT * FROM finish();
ROLLBACK;
