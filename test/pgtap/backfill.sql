-- The rows that a source begins with, and their order.
\ir setup.psql

CREATE TABLE items (id int PRIMARY KEY, at timestamptz);
CREATE TABLE seen (place serial, id int, backfill boolean);
CREATE FUNCTION see(m items) RETURNS void LANGUAGE sql
    AS $$ INSERT INTO seen VALUES (DEFAULT, m.id, flow.is_backfill()) $$;
CREATE VIEW delivered AS SELECT id FROM seen ORDER BY place;

-- Several chunks, in neither the order of the key nor that of time.
INSERT INTO items SELECT i * 7919 % 20011, t(i * 4001 % 20011) FROM generate_series(1, 20000) i;
SELECT flow.add_computation('p', 'c', inputs => '{items}', on_message => 'see');
SAVEPOINT fixture;

SELECT flow.add_source('p', 'items', from_table => 'items', event_time => 'at', out_of_orderness => '0'), run();
SELECT results_eq('TABLE delivered', 'SELECT id FROM items ORDER BY at', 'a backfill is in event-time order');
SELECT is((SELECT late_messages FROM flow.computations), 0::bigint, 'so none of it is late');

ROLLBACK TO fixture;
SET LOCAL flow.cache_size = '64kB';
SET LOCAL flow.max_rows_per_epoch = 3000;
SELECT flow.add_source('p', 'items', from_table => 'items', event_time => 'at + ''1 s''', out_of_orderness => '0'), run();
SELECT results_eq('TABLE delivered', 'SELECT id FROM items ORDER BY at', 'also by an expression, in little memory');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 'items', from_table => 'items'), run();
SELECT results_eq('TABLE delivered', 'SELECT id FROM items ORDER BY id', 'with no event time it is in key order');

ROLLBACK TO fixture;
DELETE FROM items WHERE id > 2;
SAVEPOINT small;
SELECT flow.add_source('p', 'items', from_table => 'items');
INSERT INTO items VALUES (3);
UPDATE items SET id = 0 WHERE id = 1;
SELECT run();
INSERT INTO items VALUES (4);
SELECT run(), run();
SELECT is(rows_of('SELECT id, backfill FROM seen'), '(0,t) (2,t) (3,t) (4,f)',
          'it has the rows held at the first start, and later ones come live, once');

ROLLBACK TO small;
SELECT flow.add_source('p', 'items', from_table => 'items', backfill => false), run();
INSERT INTO items VALUES (4);
SELECT run();
SELECT is(rows_of('SELECT id, backfill FROM seen'), '(4,f)', 'backfill => false gives only the later rows');

SELECT * FROM finish();
ROLLBACK;
