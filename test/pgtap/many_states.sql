-- An epoch with very many new rows sorts their index entries.  The indexes are as if it had not.
\ir setup.psql

CREATE TABLE items (k int);
CREATE TABLE states (k text PRIMARY KEY, n int, code int UNIQUE);
CREATE INDEX ON states (n DESC) WHERE n % 2 = 0;
CREATE INDEX ON states (reverse(k));
CREATE FUNCTION remember(m items, INOUT s states) LANGUAGE plpgsql AS $$
BEGIN
    s.n := m.k * 7919 % 1000;
    s.code := m.k % 30000;
END $$;
SELECT flow.add_source('p', 'items', from_table => 'items'),
       flow.add_computation('p', 'c', inputs => '{items}', group_by => '{k::text}', state => 'states',
                            on_message => 'remember', partitions => 1);

INSERT INTO items SELECT generate_series(1, 20000);
SELECT run();
SET LOCAL enable_seqscan = off;
SELECT is((SELECT count(*) FROM items i JOIN states s ON s.k = i.k::text), 20000::bigint, 'the key finds every row');
SELECT is((SELECT count(*) FROM states WHERE n % 2 = 0 AND n < 500),
          (SELECT count(*) FROM items WHERE k * 7919 % 1000 % 2 = 0 AND k * 7919 % 1000 < 500),
          'so does a partial index');
SELECT is((SELECT count(*) FROM states WHERE reverse(k) >= '7' AND reverse(k) < '8'), 2000::bigint,
          'and one on an expression');

INSERT INTO items SELECT generate_series(20001, 40000);
SELECT throws_ok('SELECT run()', '23505', NULL, 'a unique index refuses a repeat');

SELECT * FROM finish();
ROLLBACK;
