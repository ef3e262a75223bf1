-- With on_error => 'dead_letter' a message that fails leaves no effect, and its neighbours are untouched.
\ir setup.psql
\ir sales.psql
CREATE EXTENSION flow_test_handlers;

CREATE TABLE audit (id int);
CREATE FUNCTION use_and_set_aside(on_message text DEFAULT 'f', state regclass DEFAULT 'totals') RETURNS void
BEGIN ATOMIC
    SELECT use(on_message, state, partitions => 3), flow.configure('p', '{"on_error": "dead_letter"}', 'c');
END;

-- Each of these has all its effects before it fails, for the sales with v = 0.
CREATE FUNCTION take(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s := (s.k, s.n + 1, s.total + m.v);
    INSERT INTO audit VALUES (m.id);
END $$;
CREATE FUNCTION each_message(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s := take(m, s);
    PERFORM flow.emit(ROW(m.id, m.k, m.v)), 1 / m.v;
END $$;
CREATE FUNCTION each_key(ms sales[], INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. cardinality(ms) LOOP
        s := each_message(ms[i], s);
    END LOOP;
END $$;
CREATE FUNCTION each_batch(ms sales[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. cardinality(ms) LOOP
        PERFORM flow.set_state(each_message(ms[i], flow.get_state(NULL::totals, i)));
    END LOOP;
END $$;
CREATE FUNCTION in_sql(m sales, INOUT s totals) LANGUAGE sql AS 'SELECT each_message(m, s)';
CREATE FUNCTION by_choice(ms sales[], INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. cardinality(ms) LOOP
        s := take(ms[i], s);
        PERFORM flow.emit(ROW(ms[i].id, s.k, ms[i].v));
        BEGIN
            PERFORM flow.fail_message('division by zero', index => i) WHERE ms[i].v = 0;
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
    END LOOP;
END $$;
CREATE FUNCTION never_fails(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s := take(m, s);
    PERFORM flow.emit(ROW(m.id, m.k, m.v));
END $$;

CREATE FUNCTION only_bad_ones_are_lost(how text, error text DEFAULT 'division by zero') RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM sell(1, 150), run(), sell(151, 300), run();
    RETURN NEXT bag_eq('TABLE totals', 'SELECT k, count(*)::int, sum(v) FROM sales WHERE v <> 0 GROUP BY k',
                       how || ': states');
    RETURN NEXT bag_eq('TABLE results', 'SELECT id, k, v::bigint FROM sales WHERE v <> 0', how || ': the sink');
    RETURN NEXT bag_eq('TABLE audit', 'SELECT id FROM sales WHERE v <> 0', how || ': the handler''s own SQL');
    RETURN NEXT bag_eq(
        format($sql$ SELECT computation, stream, key, message, event_time, error ~ %L AS fits FROM flow.dead_letters $sql$, error),
        $sql$ SELECT 'c' a, 'sales' b, jsonb_build_object('k', k), to_jsonb(s), at, true FROM sales s WHERE v = 0 $sql$,
        how || ': dead letters');
    RETURN NEXT is((SELECT ARRAY[messages_in, messages_out, dead_letters] FROM flow.computations),
                   '{300, 273, 27}', how || ': counts');
END $$;
SAVEPOINT fixture;

SELECT use_and_set_aside('each_message');
SELECT only_bad_ones_are_lost('per message');
ROLLBACK TO fixture;
SELECT use_and_set_aside('each_key');
SELECT only_bad_ones_are_lost('per key');
ROLLBACK TO fixture;
SELECT use_and_set_aside('each_batch');
SELECT only_bad_ones_are_lost('per batch');
ROLLBACK TO fixture;
SELECT use_and_set_aside('in_sql');
SELECT only_bad_ones_are_lost('LANGUAGE sql');
ROLLBACK TO fixture;
SELECT use('by_choice', 'totals');
SELECT only_bad_ones_are_lost('fail_message, caught, and with on_error at retry');

ROLLBACK TO fixture;
ALTER TABLE results ADD CHECK (v <> 0);
SELECT use_and_set_aside('never_fails');
SELECT only_bad_ones_are_lost('a sink''s CHECK', 'violates check');

ROLLBACK TO fixture;
CREATE TABLE allowed AS SELECT generate_series(1, 10)::bigint AS v;
ALTER TABLE allowed ADD PRIMARY KEY (v);
ALTER TABLE results ADD FOREIGN KEY (v) REFERENCES allowed;
SELECT use_and_set_aside('never_fails');
SELECT only_bad_ones_are_lost('a sink''s foreign key', 'violates foreign key');

-- A state's constraints
ROLLBACK TO fixture;
ALTER TABLE totals ADD CHECK (total >= 0);
SELECT use_and_set_aside('take');
INSERT INTO sales VALUES (1, 'a', 5, t(1)), (2, 'a', -9, t(2)), (3, 'a', 7, t(3)), (4, 'b', -1, t(4));
SELECT run();
SELECT is(rows_of('TABLE totals'), '(a,2,12)', 'a state''s CHECK holds after each message, not only each epoch');
SELECT is(rows_of($$ SELECT message -> 'id' FROM flow.dead_letters $$), '(2) (4)', 'and those that break it are set aside');

ROLLBACK TO fixture;
CREATE UNIQUE INDEX ON totals (total);
SELECT use_and_set_aside('take'), flow.configure('p', '{"partitions": 1}', 'c');
INSERT INTO sales VALUES (1, 'a', 5, t(1)), (2, 'b', 6, t(2)), (3, 'c', 5, t(3)), (4, 'd', 7, t(4));
SELECT run();
SELECT is(rows_of('TABLE audit'), '(1) (2) (4)', 'an error that only the write-back shows is traced to its message');

-- Timers
ROLLBACK TO fixture;
CREATE FUNCTION remind(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.n := m.id;
    PERFORM flow.set_timer(t(100 + m.id)), 1 / m.v;
END $$;
CREATE FUNCTION ring(INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.total := 1;
    PERFORM flow.add_timer(t(900)), note(s.k, secs(flow.trigger_time())::text), 1 / (s.n - 3);
END $$;
SELECT use('remind', 'totals', 'ring'), flow.configure('p', '{"on_error": "dead_letter"}', 'c');
INSERT INTO sales VALUES (1, 'a', 1, t(1)), (2, 'a', 0, t(2)), (3, 'b', 1, t(3)), (4, 'c', 0, t(4));
SELECT flow.advance_watermark('p', 'sales', t(200));
SELECT is(run(), 'a 101', 'a failed message sets and cancels no timer');
SELECT is(rows_of('TABLE totals') || ' ' || rows_of($$ SELECT key ->> 'k' FROM flow.timers $$), '(a,1,1) (b,3,0) (a)',
          'a failed timer is gone, and has no other effect');
SELECT is(rows_of($$ SELECT stream, key ->> 'k', secs(event_time) FROM flow.dead_letters WHERE message IS NULL $$),
          '(timers,b,103)', 'it is a dead letter');

-- Messages that never reach the handler
ROLLBACK TO fixture;
SELECT flow.add_computation('p', 'c', '{sales}', ARRAY['k || 1 / v'], state => 'totals', on_message => 'take',
                            partitions => 4, on_error => 'dead_letter'), flow.remove('p', 'results_to_results');
INSERT INTO sales VALUES (1, 'a', 0, t(1)), (2, NULL, 1, t(2)), (3, 'a', 1, NULL), (4, 'a', 1, t(4));
SELECT run();
SELECT is(rows_of($$ SELECT message -> 'id', substring(error FROM 'zero|key column|event time') FROM flow.dead_letters $$),
          '(1,zero) (2,"key column") (3,"event time")', 'a bad key or time gives one dead letter, with any partitions');
SELECT is(rows_of('TABLE audit'), '(4)', 'and the rest goes on');

ROLLBACK TO fixture;
SELECT use_and_set_aside('take'), flow.configure('p', '{"skip_if": "numnode(k::tsquery) > 5"}', 'c');
INSERT INTO sales VALUES (1, 'a', 1, t(1)), (2, 'a & &', 1, t(2)), (3, 'b', 1, t(3));
SELECT run();
SELECT is(rows_of('TABLE audit'), '(1) (3)', 'a skip_if may fail with any kind of error');

ROLLBACK TO fixture;
CREATE FUNCTION look_up(k text) RETURNS text STABLE RETURN (SELECT min(note) FROM notes WHERE note = k);
SELECT flow.add_computation('p', 'c', '{sales}', '{look_up(k)}', '{results}', state => 'totals', on_message => 'take',
                            on_error => 'dead_letter'), run();
SELECT is((SELECT partitions FROM flow.computations), 1, 'a key that may fail one moment and not the next has one partition');
SELECT throws_like($$ SELECT flow.configure('p', '{"partitions": 2}', 'c') $$, '%not immutable%', 'and cannot have more');

ROLLBACK TO fixture;
CREATE TABLE latest (LIKE results, PRIMARY KEY (k), CHECK (v >= 0));
SELECT use_and_set_aside('never_fails'), flow.add_sink('p', 'results', 'latest', 'upsert');
INSERT INTO sales VALUES (1, 'a', -1, t(1)), (2, 'a', 1, t(2));
SELECT run();
SELECT is(rows_of('TABLE audit'), '(2)', 'an upsert refuses a row even if the next replaces it in the same epoch');

ROLLBACK TO fixture;
SELECT use('each_message', 'totals'), flow.configure('p', '{"on_error": "dead_letter"}', 'sales');
INSERT INTO sales VALUES (1, 'a', 1, NULL), (2, 'a', 1, t(2));
SELECT run();
SELECT is(rows_of($$ SELECT computation, message -> 'id' FROM flow.dead_letters $$), '(c,1)',
          'a source''s on_error covers its rows'' times');
INSERT INTO sales VALUES (3, 'a', 0, t(3));
SELECT throws_ok('SELECT run()', '22012', NULL, 'but not its readers'' handlers');

ROLLBACK TO fixture;
CREATE TABLE documents (body json);
CREATE FUNCTION refuse(d documents) RETURNS void RETURN flow.fail_message('no');
SELECT flow.add_source('p', 'documents', from_table => 'documents', on_message => 'refuse'), use('take', 'totals');
INSERT INTO documents VALUES ('"\u0000"');
SELECT run();
SELECT is((SELECT message ->> 'body' FROM flow.dead_letters), '"\u0000"', 'a row that has no jsonb is kept as texts');

-- A sink's own on_error
ROLLBACK TO fixture;
ALTER TABLE results ADD CHECK (v <> 0), ADD UNIQUE (k, v), ALTER k TYPE varchar(2);
SELECT use('never_fails', 'totals');
CREATE TYPE result AS (id int, k text, v bigint);
SELECT flow.add_stream('p', 'results', 'result'), flow.add_sink('p', 'results', 'results', on_error => 'dead_letter');
SELECT sell(1, 300, keys => 23), run();
SELECT bag_eq('SELECT id FROM results', 'SELECT min(id) FROM sales WHERE v <> 0 AND length(k) < 3 GROUP BY k, v',
              'a sink takes the rows that its table does');
SELECT bag_eq($$ SELECT computation, stream, (message -> 'id')::int FROM flow.dead_letters $$,
              $$ SELECT 'results_to_results' a, 'results' b, id FROM sales WHERE id NOT IN (SELECT id FROM results) $$,
              'and sets the others aside');
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'their messages keep their other effects');

ROLLBACK TO fixture;
ALTER TABLE results ADD CHECK (v <> 0);
SELECT use_and_set_aside('never_fails'), flow.add_sink('p', 'results', 'results', on_error => 'retry'), sell(1, 20);
SELECT throws_ok('SELECT run()', '23514', NULL, 'a sink can ask for retries');

-- A fused stage has an on_error of its own.
ROLLBACK TO fixture;
CREATE TABLE inverses (id int);
CREATE FUNCTION invert(r results) RETURNS inverses LANGUAGE sql AS 'SELECT r.id + 0 * (1 / r.v)::int';
SELECT use_and_set_aside('never_fails'), flow.add_sink('p', 'inverses', 'inverses'), sell(1, 100),
       flow.add_computation('p', 'invert', '{results}', outputs => '{inverses}', on_message => 'invert', mode => 'swift');
SELECT throws_ok('SELECT run()', '22012', NULL, 'a fused stage does not take its host''s on_error');
SELECT flow.configure('p', '{"on_error": "dead_letter"}', 'invert'), run();
SELECT bag_eq('TABLE inverses', 'SELECT id FROM sales WHERE v <> 0', 'it sets its own messages aside');
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'and its host is untouched');

ALTER TABLE inverses ADD EXCLUDE ((id / 100) WITH =) WHERE (id > 100);
SELECT flow.configure('p', '{"on_error": "retry"}', 'c'), sell(101, 102);
SELECT throws_ok('SELECT run()', '23P01', NULL, 'it cannot set aside its host''s message');

-- Sets that end in an error
ROLLBACK TO fixture;
CREATE FUNCTION inlined_set(m sales) RETURNS SETOF results LANGUAGE sql AS
    'SELECT m.id, m.k, 1 / (m.v + 2 - i)::bigint * 0 FROM generate_series(1, 2) i';
CREATE FUNCTION called_set(m sales) RETURNS SETOF results LANGUAGE sql SET work_mem = '1MB' AS 'SELECT * FROM inlined_set(m)';
SAVEPOINT sets;
SELECT use_and_set_aside('inlined_set', NULL), sell(1, 100), run();
SELECT bag_eq('SELECT id FROM results', 'SELECT id FROM sales, generate_series(1, 2) WHERE v <> 0', 'an inlined set');
ROLLBACK TO sets;
SELECT use_and_set_aside('called_set', NULL), sell(1, 100), run();
SELECT bag_eq('SELECT id FROM results', 'SELECT id FROM sales, generate_series(1, 2) WHERE v <> 0', 'a called set');

ROLLBACK TO fixture;
SELECT use('c_fail_zeroes', 'totals'), sell(1, 100), run();
SELECT bag_eq('SELECT k, n FROM totals', 'SELECT k, count(*)::int FROM sales WHERE v <> 0 GROUP BY k', 'flow_fail_message()');

-- What is no message's fault
ROLLBACK TO fixture;
CREATE FUNCTION raise_code(m sales) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE USING ERRCODE = m.k; END $$;
CREATE FUNCTION run_with(code text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO sales VALUES (1, code, 1, t(1));
    SELECT run();
$$;
SELECT use_and_set_aside('raise_code', NULL);
SELECT throws_ok(format('SELECT run_with(%L)', code), code, NULL, what || ' is not set aside')
FROM (VALUES ('40P01', 'a deadlock'), ('40001', 'a serialization failure'), ('55P03', 'a lock timeout'),
             ('53100', 'a full disk'), ('53200', 'a lack of memory'), ('58030', 'an I/O error'),
             ('08006', 'a lost connection'), ('57P01', 'a shutdown'), ('42501', 'a missing right')) v (code, what);

ROLLBACK TO fixture;
CREATE FUNCTION broken_hook() RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'broken'; END $$;
SELECT flow.add_computation('p', 'c', '{sales}', '{k}', '{results}', state => 'totals', on_message => 'take',
                            on_sync => 'broken_hook', on_error => 'dead_letter'), sell(1, 3);
SELECT throws_ok('SELECT run()', 'broken', 'nor is an error of on_sync');

SELECT * FROM finish();
ROLLBACK;
