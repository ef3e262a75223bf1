-- state_ttl.
\ir setup.psql
\ir sales.psql

CREATE FUNCTION f(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + sign(m.v);
    PERFORM flow.cancel_timers();
    s := CASE WHEN m.v >= 0 THEN s END;
END $$;
CREATE FUNCTION with_timers(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.add_timer(m.at + '8 s'), flow.add_timer(m.at + '20 s');
END $$;
CREATE FUNCTION on_timer(INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM note(secs(flow.trigger_time())::text, flow.state_exists()::text);
    s.n := s.n + 1;
END $$;
CREATE FUNCTION define(timers text DEFAULT 'event_time', on_message text DEFAULT 'f') RETURNS void
    RETURN flow.add_computation('p', 'c', inputs => '{sales}', group_by => '{k}', state => 'totals', outputs => '{results}',
                                on_message => on_message, on_timer => 'on_timer', timers => timers, state_ttl => '10 s');
CREATE FUNCTION touch(k text, seconds int, v int DEFAULT 1) RETURNS void LANGUAGE sql
    AS $$ INSERT INTO sales SELECT count(*), touch.k, touch.v, t(seconds) FROM sales $$;
CREATE FUNCTION states(clock numeric DEFAULT NULL) RETURNS text LANGUAGE sql
    AS $$ SELECT run(clock); SELECT rows_of('SELECT k, n FROM totals') $$;
CREATE FUNCTION states_at(seconds int) RETURNS text LANGUAGE sql
    AS $$ SELECT flow.advance_watermark('p', 'sales', t(seconds)); SELECT states() $$;
SAVEPOINT fixture;

SELECT define(), run(), touch('a', 0), touch('b', 0), touch('b', 5, v => 0);
SELECT is(states_at(9), '(a,1) (b,1)', 'a state lasts for the time to live');
SELECT is(states_at(10), '(b,1)', 'and no longer, though the handler cancels all timers');
SELECT touch('b', 1);
SELECT is(states_at(14), '(b,2)', 'a message that changes nothing postpones it, and a late one does not hasten it');
SELECT is(states_at(15), '', 'it counts from the last message');
SELECT touch('c', 20), touch('c', 21, v => -1), touch('c', 25);
SELECT is(states_at(34), '(c,1)', 'a state that is deleted and made again has a new life');
SELECT is(rows_of('SELECT timers_fired FROM flow.computations') || rows_of('TABLE flow.timers'), '(0)', 'it shows as no timer');

ROLLBACK TO fixture;
SET LOCAL flow.cache_size = '64kB';
SELECT define(), sell(1, 1500, keys => 23), run(), sell(1501, 3000, keys => 23), run();
SELECT bag_eq('SELECT k, n FROM totals', $$
    SELECT k, sum(sign(v))::int FROM sales s
    WHERE id >= (SELECT max(id) FROM (SELECT id, id - lag(id, 1, -99) OVER (ORDER BY id) AS gap FROM sales WHERE k = s.k) g WHERE gap >= 10)
      AND k IN (SELECT k FROM sales WHERE id > 2990)
    GROUP BY k $$, 'states expire between messages');

ROLLBACK TO fixture;
SELECT define(on_message => 'with_timers'), run(), touch('a', 0);
SELECT is(states_at(9), '(a,2)', 'a timer may change the state');
SELECT is(states_at(10), '', 'which does not prolong it');
SELECT is(states_at(20), '(a,1)', 'the key''s timers outlive it');
SELECT is(states_at(30), '', 'and a state that one makes expires in turn');

ROLLBACK TO fixture;
SELECT define('system_time'), run(0), touch('a', 0), run(100);
SELECT is(states(109) || ', ' || states(110), '(a,1), ', 'it follows the computation''s clock: arrival time');
ROLLBACK TO fixture;
SELECT define('real_time'), run(0), touch('a', 0), run(100);
SELECT is(states(109) || ', ' || states(110), '(a,1), ', 'or the wall clock');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 'sales', from_table => 'sales', event_time => 'at', out_of_orderness => '0', finite => true);
SELECT define(), sell(1, 20);
SELECT is(states() || flow.pipeline_state('p'), 'completed', 'the end of input deletes all states');

SELECT * FROM finish();
ROLLBACK;
