-- Every inserted row arrives once and in order, and no other does.
\ir setup.psql

CREATE TABLE items (id int PRIMARY KEY, label text, twice int GENERATED ALWAYS AS (id * 2) STORED);
CREATE TABLE copied (place serial, id int, label text, twice int);
CREATE PROCEDURE add(first int, last int) LANGUAGE sql AS $$ INSERT INTO items SELECT generate_series(first, last) $$;
CREATE FUNCTION copies_all() RETURNS boolean LANGUAGE sql AS $$
    SELECT run();
    SELECT ARRAY(SELECT (id, label, twice)::items FROM copied ORDER BY place)
         = ARRAY(SELECT i FROM items i ORDER BY id);
$$;
SELECT flow.add_source('p', 'items', from_table => 'items'), flow.add_sink('p', 'items', to_table => 'copied'), run();
SAVEPOINT fixture;

INSERT INTO items VALUES (1, 'insert');
COPY items FROM stdin;
2	copy
\.
MERGE INTO items USING (VALUES (3)) v (id) ON items.id = v.id WHEN NOT MATCHED THEN INSERT VALUES (3, 'merge');
INSERT INTO items VALUES (3), (4) ON CONFLICT DO NOTHING;
SET LOCAL session_replication_role = replica;
INSERT INTO items VALUES (5, 'replica');
RESET session_replication_role;
SELECT ok(copies_all(), 'every way to insert is captured, with generated columns');

INSERT INTO items VALUES (6, 'as inserted');
INSERT INTO items VALUES (1), (6) ON CONFLICT (id) DO UPDATE SET label = 'updated';
DELETE FROM items;
TRUNCATE items;
SELECT run();
SELECT is(rows_of('SELECT id, label FROM copied WHERE place > 5'), '(6,"as inserted")', 'later changes are not');

ROLLBACK TO fixture;
CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.label := 'tidied';
    RETURN CASE WHEN NEW.id % 2 = 0 THEN NEW END;
END $$;
CREATE TRIGGER tidy BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION tidy();
CALL add(1, 4);
SELECT ok(copies_all(), 'rows arrive as BEFORE triggers left them');

-- Buffers hold 8,192 rows, so these spill at each level.
ROLLBACK TO fixture;
CALL add(1, 10);
SAVEPOINT s;
CALL add(11, 20000);
ROLLBACK TO s;
CALL add(11, 20);
SELECT ok(copies_all(), 'a rolled-back savepoint that spilled leaves the rows before it');

ROLLBACK TO fixture;
CALL add(1, 9000);
SAVEPOINT outer_level;
CALL add(9001, 9010);
SAVEPOINT kept;
CALL add(9011, 19000);
RELEASE kept;
SAVEPOINT undone;
CALL add(19001, 28000);
ROLLBACK TO undone;
CALL add(19001, 19005);
SAVEPOINT all_in;
SELECT ok(copies_all(), 'nested savepoints keep their rows in order');
ROLLBACK TO all_in;
SELECT ok(copies_all(), 'a run that is rolled back gives its rows back');
ROLLBACK TO outer_level;
SELECT ok(copies_all(), 'a released savepoint goes with its parent');

ROLLBACK TO fixture;
DO $$
BEGIN
    FOR i IN 0..399 LOOP
        BEGIN
            CALL add(i * 50, i * 50 + 49);
            ASSERT i % 3 > 0;
        EXCEPTION WHEN assert_failure THEN
            CALL add(i * 50, i * 50);
        END;
    END LOOP;
END $$;
SELECT ok(copies_all(), 'EXCEPTION blocks keep the rows of those that succeeded');

ROLLBACK TO fixture;
CREATE FUNCTION count_up(m items) RETURNS void LANGUAGE sql
    AS $$ INSERT INTO items SELECT m.id + 1 WHERE m.id < 5 $$;
SELECT flow.add_computation('p', 'c', inputs => '{items}', on_message => 'count_up'), run();
CALL add(1, 1);
SELECT run();
SELECT is(rows_of('SELECT id FROM copied'), '(1) (2) (3) (4) (5)', 'a handler''s inserts are captured in the same run');

ROLLBACK TO fixture;
CREATE TABLE copied_again (LIKE copied);
SELECT flow.add_source('p', 'copied', from_table => 'copied'), flow.add_sink('p', 'copied', to_table => 'copied_again');
SELECT flow.create_pipeline('q'), flow.add_source('q', 'items', from_table => 'items'),
       flow.add_sink('q', 'items', to_table => 'copied'), flow.run_pipeline('q'), run();
CALL add(1, 2);
SELECT run(), flow.run_pipeline('q'), run();
SELECT is(rows_of('SELECT id FROM copied_again'), '(1) (1) (2) (2)', 'so are a sink''s, and each pipeline gets every row');

SELECT * FROM finish();
ROLLBACK;
