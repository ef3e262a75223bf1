-- Handlers for a key's messages, for a batch of messages, and for a batch of timers.
\ir setup.psql
\ir sales.psql

SAVEPOINT fixture;

CREATE TABLE calls (n serial, k text, ids int[]);
CREATE FUNCTION f(ms sales[], INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    ASSERT flow.key() ->> 'k' = s.k AND s.k = ALL (SELECT k FROM unnest(ms));
    ASSERT flow.state_exists() = (s.n > 0);
    ASSERT (SELECT bool_and(flow.event_time(i) = ms[i].at) FROM generate_subscripts(ms, 1) i);
    INSERT INTO calls (k, ids) VALUES (s.k, ARRAY(SELECT id FROM unnest(ms)));
    s.n := s.n + cardinality(ms);
    s.total := s.total + (SELECT sum(v) FROM unnest(ms));
END $$;
SELECT use(state => 'totals', partitions => 3), sell(1, 10000), run(), sell(10001, 10100), run();
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'a key''s handler gets its messages and its state');
SELECT bag_eq('SELECT k, array_agg(id ORDER BY n, place) FROM calls, unnest(ids) WITH ORDINALITY u (id, place) GROUP BY k',
              'SELECT k, array_agg(id ORDER BY id) FROM sales GROUP BY k', 'each once, in order');
SELECT cmp_ok((SELECT count(*) FROM calls), '<', 100::bigint, 'and many at a time');

ROLLBACK TO fixture;
CREATE FUNCTION f(ms sales[], INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + cardinality(ms);
    s.total := s.total + (SELECT sum(v) FROM unnest(ms));
END $$;
SET LOCAL flow.cache_size = '64kB';
SELECT use(state => 'totals'), sell(1, 6000, keys => 2999), run();
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'a batch may have more keys than the cache');

ROLLBACK TO fixture;
CREATE FUNCTION f(ms sales[]) RETURNS SETOF results LANGUAGE plpgsql AS $$
BEGIN
    PERFORM note(cardinality(ms)::text);
    RETURN QUERY SELECT ms[i].id, flow.key(i) ->> 'k', secs(flow.event_time(i))::bigint FROM generate_subscripts(ms, 1) i;
END $$;
SELECT use(), sell(1, 100);
SELECT is(run(), '100', 'a batch handler gets many keys at once');
SELECT is(run(), '', 'and never an empty batch');
SELECT flow.configure('p', '{"max_rows_per_epoch": 4}'), sell(101, 110);
SELECT is(run(), '4, 4, 2', 'a batch ends with its epoch');
SELECT bag_eq('TABLE results', 'SELECT id, k, id AS v FROM sales', 'an index picks a message');

ROLLBACK TO fixture;
CREATE FUNCTION f(ms sales[]) RETURNS void
    RETURN note(flow.is_backfill(1)::text, flow.is_backfill(cardinality(ms))::text, secs(flow.system_time(1))::text);
SELECT use(), sell(1, 2);
SELECT alike(run(100), 'true true %', 'as it does for is_backfill');
SELECT sell(3, 4);
SELECT is(run(200), 'false false 200', 'and system_time');

ROLLBACK TO fixture;
CREATE TABLE actions (action text);
CREATE FUNCTION f(ms sales[]) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT ' || (TABLE actions); END $$;
CREATE FUNCTION on_timer() RETURNS void RETURN note('timer');
CREATE FUNCTION try(action text) RETURNS text LANGUAGE sql AS $$ INSERT INTO actions VALUES (action); SELECT run() $$;
SELECT use(on_timer => 'on_timer'), sell(1, 3);
SELECT throws_like(format('SELECT try(%L)', action), error, action || ' is an error')
FROM (VALUES ('flow.event_time()', 'a batch has no current message%'),
             ('flow.key()', 'a batch has no current message%'),
             ('flow.add_timer(t(9))', 'a batch has no current message%'),
             ('flow.message_id(0)', '%outside the batch of 3'),
             ('flow.message_id(-1)', '%outside the batch of 3'),
             ('flow.message_id(4)', '%outside the batch of 3'),
             ('flow.emit(ROW(1, 1, 1), parents => ''{1, 4}'')', '%outside the batch of 3'),
             ('flow.emit(ROW(1, 1, 1), parents => ''{0}'')', '%outside the batch of 3'),
             ('flow.emit(ROW(1, 1, 1), parents => ''{}'')', 'parents cannot be empty%'),
             ('flow.emit(ROW(1, 1, 1), parents => ''{1, NULL}'')', 'parents cannot be empty or have a NULL')) v (action, error);
SELECT try('flow.add_timer(t(100 + i), index => i), flow.add_timer(t(200), index => i) FROM generate_series(1, 3) i;
            SELECT flow.cancel_timers(index => 1), flow.set_timer(t(300), index => 2)');
SELECT is(rows_of($$ SELECT key ->> 'k', secs(trigger_time) FROM flow.timers $$), '(k2,103) (k2,200) (k4,300)',
          'timer calls are for the key at the index');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.add_timer(t(1000 + m.id));
END $$;
CREATE FUNCTION on_timers(ss totals[]) RETURNS SETOF results LANGUAGE plpgsql AS $$
BEGIN
    PERFORM note(cardinality(ss)::text);
    FOR i IN 1 .. cardinality(ss) LOOP
        RETURN NEXT (secs(flow.trigger_time(i)) - 1000, ss[i].k, ss[i].n)::results;
        ss[i].n := ss[i].n - 1;
        PERFORM flow.set_state(ss[i]);
    END LOOP;
END $$;
SELECT use(state => 'totals', on_timer => 'on_timers'), sell(1, 200, keys => 101), run();
SELECT flow.advance_watermark('p', 'sales', t(1150)), run();
SELECT bag_eq('TABLE results',
              'SELECT * FROM (SELECT id, k, count(*) OVER (PARTITION BY k ORDER BY id DESC) FROM sales) s WHERE id <= 150',
              'in batches of due timers, each sees the state that its key''s last one left');
SELECT cmp_ok((SELECT count(*) FROM notes), '<', 20::bigint, 'and they come many at a time');

ROLLBACK TO fixture;
CREATE FUNCTION f(ms sales[], INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + cardinality(ms);
    PERFORM flow.set_timer(ms[cardinality(ms)].at + '5 s');
END $$;
CREATE FUNCTION on_timer(INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(0, s.k, s.n));
    s := NULL;
END $$;
SELECT use(state => 'totals', on_timer => 'on_timer'), sell(1, 300, keys => 23), run(), sell(301, 600, keys => 23), run();
SELECT flow.advance_watermark('p', 'sales', t(1000)), run();
SELECT bag_eq('SELECT k, sum(v) FROM results GROUP BY k', 'SELECT k, n FROM expected_totals',
              'a key''s handler sets timers with no index');
SELECT is_empty('TABLE totals', 'and the last of them fires after the last batch');

SELECT * FROM finish();
ROLLBACK;
