-- Writing streams to tables.
\ir setup.psql

CREATE TABLE items (id int, label text, amount numeric);
CREATE FUNCTION send(rows text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'INSERT INTO items VALUES ' || rows;
    PERFORM run();
END $$;
SELECT flow.add_source('p', 'items', from_table => 'items');
SAVEPOINT fixture;

CREATE TABLE target (n serial, m int GENERATED ALWAYS AS IDENTITY, amount int, label varchar(3), id text,
                     origin text DEFAULT 'flow', twice int GENERATED ALWAYS AS (amount * 2) STORED);
SELECT flow.add_sink('p', 'items', to_table => 'target');
SELECT send($$ (9, 'a', 1.6), (9, 'a', 1.6), (3, NULL, NULL) $$);
SELECT is(rows_of('TABLE target'), '(1,1,2,a,9,flow,4) (2,2,2,a,9,flow,4) (3,3,,,3,flow,)',
          'append keeps order, matches by name, casts, and fills the other columns');
SELECT throws_ok($$ SELECT send('(1, ''too long'')') $$, '22001', NULL, 'a value that does not fit is an error');

ROLLBACK TO fixture;
CREATE TABLE target (id bigint PRIMARY KEY, label text, amount int, kept text DEFAULT 'new');
INSERT INTO target VALUES (1, 'old', 0, 'mine'), (2, 'old', 0, 'mine');
SAVEPOINT keyed;
SELECT flow.add_sink('p', 'items', to_table => 'target', mode => 'upsert');
SELECT send($$ (1, 'z', 1), (3, 'z', 1), (1, NULL, 2), (3, 'a', 2) $$);
SELECT is(rows_of('TABLE target'), '(1,,2,mine) (2,old,0,mine) (3,a,2,new)',
          'upsert leaves each key''s last row, and the columns that the stream lacks');

ROLLBACK TO keyed;
SELECT flow.add_sink('p', 'items', to_table => 'target', mode => 'delete');
SELECT send('(1), (1), (7), (NULL)');
SELECT is(rows_of('SELECT id FROM target'), '(2)', 'delete goes by the key, and passes over missing rows');

ROLLBACK TO keyed;
CREATE FUNCTION route(m items) RETURNS void RETURN flow.emit(m, m.label);
SELECT flow.add_stream('p', 'put', 'items'), flow.add_stream('p', 'take', 'items');
SELECT flow.add_computation('p', 'c', inputs => '{items}', group_by => '{id}', outputs => '{put, take}',
                            on_message => 'route');
SELECT flow.add_sink('p', 'put', to_table => 'target', mode => 'upsert'),
       flow.add_sink('p', 'take', to_table => 'target', mode => 'delete'), run();
INSERT INTO items SELECT i % 101, CASE WHEN hashint4(i) % 3 = 0 THEN 'take' ELSE 'put' END, i
FROM generate_series(1, 2000) i;
SELECT run();
SELECT bag_eq('SELECT id, amount FROM target',
              $$ SELECT id, amount FROM (SELECT DISTINCT ON (id) * FROM items ORDER BY id, amount DESC) last
                 WHERE label = 'put' $$,
              'upserts and deletes of one table apply in the order they were emitted');

ROLLBACK TO fixture;
CREATE TABLE target (amount int PRIMARY KEY, id int, label text);
SELECT flow.add_sink('p', 'items', to_table => 'target', mode => 'upsert');
SELECT send($$ (1, 'a', 1.1), (2, 'b', 0.9) $$);
SELECT is(rows_of('TABLE target'), '(1,2,b)', 'keys that are equal only after their cast are one key');

ROLLBACK TO fixture;
CREATE TABLE target (id int, label text, amount numeric, PRIMARY KEY (label, id, amount));
SELECT flow.add_sink('p', 'items', to_table => 'target', mode => 'upsert');
SELECT send($$ (1, 'a', 0), (1, 'b', 0) $$), send($$ (1, 'a', 0) $$);
SELECT is(rows_of('TABLE target'), '(1,a,0) (1,b,0)', 'upsert takes a table that is all key');

ROLLBACK TO fixture;
CREATE TABLE target (id int PRIMARY KEY, label text, amount numeric) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF target FOR VALUES FROM (0) TO (10);
CREATE TABLE high (amount numeric, label text, id int NOT NULL);
ALTER TABLE target ATTACH PARTITION high DEFAULT;
CREATE TABLE history (LIKE items);
SELECT flow.add_sink('p', 'items', to_table => 'target', mode => 'upsert'), flow.add_sink('p', 'items', to_table => 'history');
SELECT send($$ (1, 'a', 1), (11, 'b', 1) $$), send($$ (11, 'c', 2) $$);
SELECT is(rows_of('TABLE low') || rows_of('TABLE high'), '(1,a,1)(2,c,11)', 'rows find their partitions');
SELECT bag_eq('TABLE history', 'TABLE items', 'each of a stream''s sinks gets every row');

ROLLBACK TO fixture;
CREATE TABLE numbered (n serial PRIMARY KEY, LIKE items);
SELECT flow.add_computation('p', 'c', inputs => '{items}', outputs => '{numbered}');
SELECT flow.add_sink('p', 'numbered', to_table => 'numbered');
SELECT send('(7), (8)');
SELECT is(rows_of('SELECT n, id FROM numbered'), '(1,7) (2,8)', 'a stream of the table''s own type gets serial numbers');

ROLLBACK TO fixture;
CREATE TABLE target (LIKE items);
SELECT flow.create_queue('relay', 'items');
SELECT flow.add_sink('p', 'items', to_table => 'relay'), flow.add_source('p', 'relay', from_table => 'relay'),
       flow.add_sink('p', 'relay', to_table => 'target');
SELECT send('(1), (2)');
SELECT bag_eq('TABLE target', 'TABLE items', 'a sink can write to a queue');

SELECT * FROM finish();
ROLLBACK;
