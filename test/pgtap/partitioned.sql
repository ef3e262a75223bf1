-- Partitioned tables as sources.
\ir setup.psql

CREATE TABLE items (gone int, id int, region text, label text, at timestamptz DEFAULT t(0)) PARTITION BY LIST (region);
CREATE TABLE north PARTITION OF items FOR VALUES IN ('n');
ALTER TABLE items DROP gone;

CREATE TABLE south (label text, junk text, at timestamptz, region text, id int);
ALTER TABLE south DROP junk;
ALTER TABLE items ATTACH PARTITION south FOR VALUES IN ('s');

CREATE TABLE west PARTITION OF items FOR VALUES IN ('w') PARTITION BY HASH (id);
CREATE TABLE west_0 PARTITION OF west FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE west_1 PARTITION OF west FOR VALUES WITH (MODULUS 2, REMAINDER 1);

CREATE TABLE copied (LIKE items);
CREATE PROCEDURE add(first int, last int) LANGUAGE sql AS $$
    INSERT INTO items SELECT i, ('{n, s, w}'::text[])[i % 3 + 1], 'row ' || i, t(i) FROM generate_series(first, last) i
$$;
CALL add(1, 30);
SELECT flow.add_sink('p', 's', to_table => 'copied');
SAVEPOINT fixture;

SELECT flow.add_source('p', 's', from_table => 'items', event_time => 'at', out_of_orderness => '0'), run();
SELECT bag_eq('TABLE copied', 'TABLE items', 'a backfill reads partitions of any column order');

CALL add(31, 60);
INSERT INTO south VALUES ('direct', t(61), 's', 61);
CREATE TABLE east PARTITION OF items FOR VALUES IN ('e');
COPY items (id, region) FROM stdin;
62	e
63	s
\.
SELECT run();
SELECT bag_eq('TABLE copied', 'TABLE items', 'capture covers them, direct inserts and new partitions');
TRUNCATE copied;
SAVEPOINT started;

UPDATE items SET region = 's' WHERE region = 'n';
UPDATE items SET id = id + 1 WHERE region = 'w';
SELECT run();
SELECT is(rows_of('SELECT id FROM copied'), '', 'a row that moves between partitions is not new');

ROLLBACK TO started;
UPDATE west SET id = id + 1;
SELECT run();
SELECT is(rows_of('SELECT id FROM copied'), '', 'nor one that an update of an inner level moves');

ROLLBACK TO started;
MERGE INTO items USING (VALUES (3), (100), (6)) v (id) ON items.id = v.id
    WHEN MATCHED THEN UPDATE SET region = 's' WHEN NOT MATCHED THEN INSERT VALUES (v.id, 's');
SELECT run();
SELECT is(rows_of('SELECT id FROM copied'), '(100)', 'a MERGE that moves rows and inserts one gives that one');

ROLLBACK TO started;
MERGE INTO items USING (VALUES (3), (100), (6), (101)) v (id) ON items.id = v.id
    WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (v.id, 's');
SELECT run();
SELECT is(rows_of('SELECT id FROM copied'), '(100) (101)', 'a MERGE that deletes rows and inserts others gives those');

ROLLBACK TO started;
DELETE FROM items WHERE id = 3;
INSERT INTO items VALUES (3, 's');
WITH gone AS (DELETE FROM items WHERE id IN (6, 9) RETURNING id) INSERT INTO items SELECT id, 's' FROM gone;
SELECT run();
SELECT is(rows_of('SELECT id FROM copied'), '(3) (6) (9)', 'a row that is deleted and inserted is new');

ROLLBACK TO started;
ALTER TABLE items DETACH PARTITION south;
INSERT INTO south VALUES ('detached', t(70), 's', 70);
DROP TABLE north;
INSERT INTO items VALUES (71, 'e');
SELECT run();
SELECT is(rows_of('SELECT id FROM copied'), '(71)', 'partitions can be detached and dropped');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 's', from_table => 'south'), run();
CALL add(31, 60);
SELECT run();
SELECT bag_eq('TABLE copied', 'SELECT * FROM items WHERE region = ''s''', 'one partition can be a source');

SELECT * FROM finish();
ROLLBACK;
