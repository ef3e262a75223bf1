-- The rules of a state table.
\ir setup.psql

CREATE TABLE changes (k text, action text, n int DEFAULT 1);
CREATE TABLE counts (k text PRIMARY KEY, n int DEFAULT 100 CHECK (n < 1000), label text DEFAULT 'new',
                     twice int GENERATED ALWAYS AS (n * 2) STORED);
CREATE FUNCTION change(m changes, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    CASE m.action
    WHEN 'add' THEN s.n := s.n + m.n;
    WHEN 'look' THEN PERFORM note(s::text, flow.state_exists()::text);
    WHEN 'delete' THEN s := NULL;
    WHEN 'blank' THEN s := ROW(NULL, NULL, NULL, NULL);
    WHEN 'rekey' THEN s.k := 'other';
    WHEN 'unkey' THEN s.k := NULL;
    ELSE EXECUTE m.action;
    END CASE;
END $$;
CREATE FUNCTION note_timer(INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM note('timer', s::text, flow.state_exists()::text);
END $$;
CREATE FUNCTION send(k text, VARIADIC actions text[]) RETURNS text LANGUAGE sql
    AS $$ INSERT INTO changes SELECT k, unnest(actions); SELECT run(0) $$;

SELECT flow.add_source('p', 'changes', from_table => 'changes');
SELECT flow.add_computation('p', 'c', inputs => '{changes}', group_by => '{k}', state => 'counts',
                            on_message => 'change', on_timer => 'note_timer');
SAVEPOINT fixture;

SELECT alike(send('a', 'look'), '(a,100,new,%) false', 'a new key starts from its key and the defaults');
SELECT is_empty('TABLE counts', 'and gets no row if it is left so');
SELECT is(send('a', 'add', 'look'), '(a,101,new,202) true', 'the next message sees the change, generated columns too');
SELECT is(rows_of('TABLE counts'), '(a,101,new,202)', 'the table has the state');
SELECT ctid AS stored FROM counts \gset
SAVEPOINT stored;

SELECT is(send('a', 'look'), '(a,101,new,202) true', 'a later run reads it');
SELECT is((SELECT ctid FROM counts), :'stored', 'an unchanged state is not written');

SELECT is(send('a', 'SELECT flow.add_timer(t(10))', 'delete'), '', 'a state is set to NULL');
SELECT is_empty('TABLE counts', 'which deletes its row');
SELECT alike(run(10), 'timer (a,100,new,%) false', 'and leaves its timers');

ROLLBACK TO stored;
SELECT send('a', 'blank');
SELECT is_empty('TABLE counts', 'all fields NULL deletes it too');

ROLLBACK TO stored;
SELECT send('a', 'add', 'delete', 'add');
SELECT is(rows_of('TABLE counts'), '(a,101,new,202)', 'after a delete it starts from the defaults again');

ROLLBACK TO stored;
UPDATE counts SET n = 500;
INSERT INTO counts VALUES ('b', 7, 'mine');
SELECT send('a', 'add'), send('b', 'add');
SELECT is(rows_of('TABLE counts'), '(a,501,new,1002) (b,8,mine,16)', 'handlers see what users wrote');
TRUNCATE counts;
SELECT send('a', 'add');
SELECT is(rows_of('TABLE counts'), '(a,101,new,202)', 'and what they deleted');

SELECT throws_like($$ SELECT send('a', 'rekey') $$, '%changed key column "k"%', 'the key cannot be changed');
SELECT throws_like($$ SELECT send('a', 'unkey') $$, '%changed key column "k"%', 'or set to NULL alone');
SELECT throws_like($$ SELECT send(NULL, 'add') $$, 'key column "k" % is NULL', 'a NULL key is an error');
SELECT throws_ok($$ INSERT INTO changes VALUES ('a', 'add', 5000); SELECT run() $$, '23514', NULL, 'constraints hold');

CREATE VIEW all_counts AS TABLE counts;
SELECT throws_like(format('SELECT send(''a'', %L)', statement), '%cannot use its own state table%',
                   'a handler cannot run ' || statement)
FROM unnest(ARRAY['TABLE counts', 'TABLE all_counts', 'UPDATE counts SET n = 1', 'DELETE FROM counts',
                  'INSERT INTO counts VALUES (''z'')', 'TRUNCATE counts']) statement;

ROLLBACK TO fixture;
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM note(TG_OP, OLD.n::text, NEW.n::text);
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON counts FOR EACH ROW EXECUTE FUNCTION audit();
SELECT is(send('a', 'add', 'add'), 'INSERT NULL 102', 'a key is written once in an epoch, and row triggers fire');
SELECT is(send('a', 'add'), 'UPDATE 102 103', 'for updates');
SELECT is(send('a', 'delete'), 'DELETE 103 NULL', 'and for deletes');
SELECT is(send('a', 'add', 'delete'), '', 'a state that begins and ends in one epoch is never written');

CREATE FUNCTION cap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.n := 0; RETURN NEW; END $$;
CREATE TRIGGER cap BEFORE INSERT ON counts FOR EACH ROW EXECUTE FUNCTION cap();
CREATE INDEX ON counts (n);
SET LOCAL flow.max_rows_per_epoch = 1;
SET LOCAL enable_seqscan = off;
SELECT send('a', 'add', 'add', 'add');
SELECT is(rows_of('SELECT * FROM counts WHERE n = 2'), '(a,2,new,4)',
          'the next epoch sees what a BEFORE trigger stored, and indexes find it');

SELECT * FROM finish();
ROLLBACK;
