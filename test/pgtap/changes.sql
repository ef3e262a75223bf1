-- A source with changes delivers each update and delete, whole and in order.
\ir setup.psql
CREATE EXTENSION flow_test_handlers;

CREATE TABLE o (id int PRIMARY KEY, k text, v int, at timestamptz DEFAULT t(0));
CREATE FUNCTION look(m o) RETURNS void LANGUAGE sql AS $$
    SELECT note(concat(flow.operation(), ' ', m.k, m.v, ' was ' || old.k || old.v)) FROM flow.old_row(NULL::o) old $$;
CREATE FUNCTION use(group_by text[] = NULL, handler text = 'look', skip_if text = NULL) RETURNS void LANGUAGE sql AS $$
    SELECT flow.add_source('p', 'o', from_table => 'o', changes => true),
           flow.add_computation('p', 'c', '{o}', group_by, on_message => handler, skip_if => skip_if, partitions => 1,
                                on_error => 'dead_letter');
$$;
INSERT INTO o VALUES (1, 'a', 1);
SAVEPOINT fixture;

SELECT use('{k}');
SELECT is(run(), 'insert a1', 'the backfill is of inserts');
UPDATE o SET v = 2;
UPDATE o SET k = 'b';
DELETE FROM o;
SELECT is(run(), 'update a2 was a1, delete a2, insert b2, delete b2', 'a new key makes an update a delete and an insert');

INSERT INTO o VALUES (1, 'a', 1) ON CONFLICT (id) DO UPDATE SET v = 5;
INSERT INTO o VALUES (1, 'a', 1) ON CONFLICT (id) DO UPDATE SET v = 5;
INSERT INTO o VALUES (1, 'a', 1), (2, 'b', 2) ON CONFLICT DO NOTHING;
SELECT is(run(), 'insert a1, update a5 was a1, insert b2', 'ON CONFLICT');
MERGE INTO o USING (VALUES (1), (2), (3)) s (id) ON s.id = o.id
WHEN MATCHED AND o.id = 1 THEN UPDATE SET v = 6 WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'c', 3);
SELECT is(run(), 'update a6 was a5, delete b2, insert c3', 'MERGE');

SAVEPOINT inner_work;
DELETE FROM o;
ROLLBACK TO inner_work;
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE o SET v = 9 WHERE id = NEW.id; RETURN NULL; END';
CREATE TRIGGER "A" AFTER INSERT ON o FOR EACH ROW EXECUTE FUNCTION touch();
INSERT INTO o VALUES (4, 'd', 4);
SELECT is(run(), 'insert d4, update d9 was d4', 'an insert comes before what its triggers do to the row');

-- A statement's own changes are captured only at its end.
DROP TRIGGER "A" ON o;
CREATE FUNCTION supersede() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE o SET v = -v WHERE k = NEW.k AND v > 0 AND id <> NEW.id;
    DELETE FROM o WHERE id = NEW.id AND TG_WHEN = 'BEFORE';
    BEGIN
        UPDATE o SET v = 0 WHERE k = NEW.k;
        RAISE division_by_zero;
    EXCEPTION WHEN division_by_zero THEN
        RETURN NEW;
    END;
END $$;
CREATE TRIGGER supersede BEFORE INSERT ON o FOR EACH ROW EXECUTE FUNCTION supersede();
INSERT INTO o VALUES (5, 'e', 1), (6, 'e', 2), (6, 'e', 3);
SELECT is(run(), 'insert e1, update e-1 was e1, insert e2, delete e2, insert e3',
          'each still comes before what a BEFORE trigger does to its row');
INSERT INTO o VALUES (6, 'e', 4);
SELECT is(run(), 'delete e3, insert e4', 'and after what that does to older ones');
DROP TRIGGER supersede ON o;
CREATE TRIGGER supersede AFTER INSERT ON o FOR EACH ROW EXECUTE FUNCTION supersede();
INSERT INTO o VALUES (7, 'f', 1), (8, 'f', 2);
SELECT is(run(), 'insert f1, insert f2, update f-2 was f2, update f-1 was f1', 'the same with an AFTER trigger');

ROLLBACK TO fixture;
SELECT use(skip_if => 'v < 0'), run();
UPDATE o SET k = 'b';
UPDATE o SET v = -1;
UPDATE o SET v = -2;
UPDATE o SET v = 3;
SELECT is(run(), 'update b1 was a1, delete b1, insert b3', 'a row that skip_if begins or ceases to take is deleted or inserted');

ROLLBACK TO fixture;
CREATE FUNCTION look_at_all(ms o[]) RETURNS void LANGUAGE sql AS $$
    SELECT note(flow.operation(i), (flow.old_row(NULL::o, i)).v::text) FROM generate_subscripts(ms, 1) i $$;
SELECT use(handler => 'look_at_all'), run();
UPDATE o SET v = 2;
DELETE FROM o;
SELECT is(run(), 'update 1, delete NULL', 'in a batch');

ROLLBACK TO fixture;
CREATE TABLE differences (operation int, difference int);
SELECT flow.add_source('p', 'o', from_table => 'o', changes => true, on_message => 'c_difference', outputs => '{differences}'),
       flow.add_sink('p', 'differences', 'differences'), run();
UPDATE o SET v = 5;
DELETE FROM o;
SELECT run();
SELECT is(rows_of('TABLE differences'), '(0,1) (1,4) (2,-5)', 'in C, and in a source''s own handler');

-- Time
ROLLBACK TO fixture;
CREATE FUNCTION look_at_time(m o) RETURNS void LANGUAGE sql AS $$
    SELECT note(flow.operation(), secs(flow.event_time())::text, flow.is_late()::text, secs(flow.watermark())::text) $$;
SELECT flow.add_source('p', 'o', from_table => 'o', changes => true, event_time => 'at', out_of_orderness => '0'),
       flow.add_computation('p', 'c', '{o}', on_message => 'look_at_time'), run(100);
UPDATE o SET at = t(50);
UPDATE o SET at = NULL;
SELECT is(run(200), 'update 200 false 0, update 200 false 0', 'a change has its arrival time, and moves no watermark');
SELECT flow.advance_watermark('p', 'o', t(999));
DELETE FROM o;
SELECT is(run(300), 'delete 300 false 999', 'and is never late');

-- Dead letters
ROLLBACK TO fixture;
CREATE TABLE broken AS SELECT;
CREATE FUNCTION fail(m o) RETURNS void LANGUAGE sql AS $$
    SELECT flow.fail_message('not now') FROM broken;
    SELECT look(m) $$;
SELECT use(handler => 'fail'), run();
UPDATE o SET v = 2;
DELETE FROM o;
SELECT run();
SELECT is(rows_of('SELECT operation FROM flow.dead_letters'), '(delete) (insert) (update)', 'a dead letter has its operation');
DELETE FROM broken;
SELECT flow.redrive('p');
SELECT is(run(), 'insert a1, update a2 was a1, delete a2', 'and its old row, when it is redriven');

-- Partitions and TRUNCATE
ROLLBACK TO fixture;
SELECT use(), run();
SELECT throws_like('TRUNCATE o', '%would miss this change to the rows of public.o', 'TRUNCATE is refused');
SELECT throws_like('ALTER TABLE o ALTER v TYPE int USING v * 100', '%would miss this change%', 'as is a rewrite');
SELECT flow.add_source('p', 'o', from_table => 'o', changes => true, on_truncate => 'ignore');
TRUNCATE o;
SELECT is(run(), '', 'unless it is to be ignored');
SELECT flow.drop_pipeline('p');
SELECT is_empty($$ SELECT FROM pg_trigger WHERE tgrelid = 'o'::regclass $$, 'no trigger outlasts the pipeline');

ROLLBACK TO fixture;
DROP FUNCTION look;
DROP TABLE o;
CREATE TABLE o (k text, v int) PARTITION BY RANGE (v);
CREATE TABLE low PARTITION OF o FOR VALUES FROM (0) TO (10);
CREATE TABLE high (v int, k text);
ALTER TABLE o ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
CREATE FUNCTION look(m o) RETURNS void LANGUAGE sql AS $$
    SELECT note(concat(flow.operation(), ' ', m.k, m.v, ' was ' || old.k || old.v)) FROM flow.old_row(NULL::o) old $$;
CREATE FUNCTION look(m low) RETURNS void LANGUAGE sql AS $$ SELECT note('low', flow.operation()) $$;
INSERT INTO o VALUES ('a', 1), ('b', 2);
SELECT use('{k}'), run();
UPDATE o SET v = v + 10;
SELECT is(run(), 'update a11 was a1, update b12 was b2', 'a row that moves between partitions is updated');
CREATE SCHEMA old;
CREATE TABLE known AS SELECT DISTINCT k FROM o;
ALTER TABLE known ADD PRIMARY KEY (k);
ALTER TABLE high ADD FOREIGN KEY (k) REFERENCES known;
ALTER TABLE high SET SCHEMA old;
SET client_min_messages = warning;
SELECT throws_like(command, '%would miss this change%', 'refused: ' || command)
FROM unnest(ARRAY['TRUNCATE old.high', 'TRUNCATE known CASCADE', 'DROP TABLE old.high', 'DROP SCHEMA old CASCADE',
                  'ALTER TABLE o DETACH PARTITION old.high']) command;
SELECT lives_ok('TRUNCATE low', 'an empty partition may go');
SELECT throws_ok($$ DROP TABLE o CASCADE; SELECT 1 / 0 $$, 'division by zero', 'and so may the whole table');
SELECT flow.add_source('p', 'low', from_table => 'low', changes => true),
       flow.add_computation('p', 'c', '{low}', on_message => 'look'), run();
UPDATE o SET v = 1 WHERE k = 'a';
UPDATE o SET v = 11 WHERE k = 'a';
SELECT is(run(), 'low insert, low delete', 'for one partition it comes and goes');

-- Mirrors
ROLLBACK TO fixture;
CREATE TABLE tree (LIKE o INCLUDING ALL, FOREIGN KEY (v) REFERENCES tree ON DELETE CASCADE);
INSERT INTO o VALUES (2, 'b', 1), (3, 'c', 2), (4, 'd', 3);
SELECT flow.add_source('p', 'o', from_table => 'o', changes => true), flow.add_sink('p', 'o', 'tree', 'upsert'), run();
UPDATE o SET v = 1 WHERE id = 3;
DELETE FROM o WHERE id = 2;
SELECT run();
SELECT bag_eq('TABLE tree', 'TABLE o', 'a mirror with a foreign key gets its changes in order');
ALTER TABLE o DROP CONSTRAINT o_pkey, ADD PRIMARY KEY (id) DEFERRABLE;
SELECT throws_like('SELECT run()', '%o_pkey is deferrable', 'a deferrable key cannot be mirrored');

-- Random changes, in chunks that are sliced
ROLLBACK TO fixture;
CREATE TABLE totals (k text PRIMARY KEY, n int DEFAULT 0, total bigint DEFAULT 0);
CREATE TABLE mirror (LIKE o INCLUDING ALL);
CREATE FUNCTION total(m o, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + CASE flow.operation() WHEN 'insert' THEN 1 WHEN 'delete' THEN -1 ELSE 0 END;
    s.total := s.total + CASE flow.operation() WHEN 'delete' THEN -m.v ELSE m.v END - coalesce((flow.old_row(m)).v, 0);
    IF s.n = 0 THEN
        s := NULL;
    END IF;
END $$;
SELECT setseed(0.8), flow.configure('p', '{"max_rows_per_epoch": 777}'),
       flow.add_source('p', 'o', from_table => 'o', changes => true), flow.add_sink('p', 'o', 'mirror', 'upsert'),
       flow.add_computation('p', 'c', '{o}', '{k}', state => 'totals', on_message => 'total', partitions => 5), run();
DO $$
BEGIN
    FOR round IN 1..3 LOOP
        INSERT INTO o SELECT i, floor(random() * 50), random() * 100 FROM generate_series(1, 5001) i
        ON CONFLICT (id) DO UPDATE SET v = excluded.v;
        UPDATE o SET k = CASE WHEN random() < 0.5 THEN k ELSE floor(random() * 50)::text END, v = v + 1;
        UPDATE o SET id = id + round * 10000 WHERE id <= 5001 AND random() < 0.1;
        DELETE FROM o WHERE random() < 0.3;
        PERFORM flow.configure('p', jsonb_build_object('partitions', 6 - round), 'c'), run();
    END LOOP;
END $$;
SELECT bag_eq('TABLE totals', 'SELECT k, count(*)::int, sum(v) FROM o GROUP BY k', 'running totals equal GROUP BY');
SELECT bag_eq('TABLE mirror', 'TABLE o', 'and an upsert sink equals the table');

SELECT * FROM finish();
ROLLBACK;
