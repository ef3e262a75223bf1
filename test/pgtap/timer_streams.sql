-- Timer streams beyond the default one.
\ir setup.psql
\ir events.psql

CREATE FUNCTION on_named() RETURNS void RETURN note(flow.stream_id(), secs(flow.trigger_time())::text);
CREATE FUNCTION add_stream(name text, timers text DEFAULT 'event_time', streams text[] DEFAULT NULL, delay interval DEFAULT '0')
RETURNS void RETURN flow.add_timer_stream('p', 'c', name, timers, 'on_named', streams, delay);
CREATE FUNCTION act(action text, clock numeric DEFAULT NULL) RETURNS text LANGUAGE sql AS $$
    INSERT INTO events VALUES ('a', t(1), action);
    SELECT run(clock);
$$;
CREATE FUNCTION reach(seconds numeric, source text DEFAULT 'events') RETURNS text LANGUAGE sql AS $$
    SELECT flow.advance_watermark('p', source, t(seconds));
    SELECT run();
$$;
CREATE VIEW named AS SELECT stream, secs(trigger_time) FROM flow.timers;
SAVEPOINT fixture;

SELECT add_events(), add_handler(), add_stream('x'), add_stream('y');
SELECT act($$ flow.add_timer(t(s), stream) FROM unnest('{10, 20}'::int[]) s, unnest('{NULL, x, y}'::text[]) stream $$);
SAVEPOINT set;
SELECT is(rows_of('TABLE named'), '(timers,10) (timers,20) (x,10) (x,20) (y,10) (y,20)', 'equal timers of different streams are distinct');
SELECT act($$ flow.set_timer(t(15), 'x'), flow.cancel_timers('y', t(10)), flow.cancel_timers('timers', t(20)) $$);
SELECT is(rows_of('TABLE named'), '(timers,10) (x,15) (y,20)', 'set_timer and cancel_timers keep to a stream');
SELECT is(reach(30), 'timer a10, x 15, y 20', 'timers fire in order of time, each to its stream''s handler');
ROLLBACK TO set;
SELECT act($$ flow.cancel_timers(at => t(10)), flow.cancel_timers('x') $$);
SELECT is(rows_of('TABLE named'), '(timers,20) (y,20)', 'cancelling with no stream is for all of them');
SELECT throws_like($$ SELECT act('flow.add_timer(t(1), ''z'')') $$, '%no timer stream "z"', 'a stream must exist');

ROLLBACK TO fixture;
SELECT add_events(), add_handler(on_timer => NULL), add_stream('x'), act('flow.add_timer(t(5))');
SELECT is(reach(5), 'x 5', 'an only stream is the default');
SELECT add_stream('y');
SELECT throws_like($$ SELECT act('flow.add_timer(t(9))') $$, '%several timer streams', 'and two need naming');

ROLLBACK TO fixture;
SELECT add_events(), add_handler(), add_stream('system', 'system_time'), add_stream('wall', 'real_time'), run(0);
SELECT act($$ flow.add_timer(t(100)), flow.add_timer(t(110), 'system'), flow.add_timer(t(120), 'wall') $$, 50);
SELECT is(run(115), 'system 110', 'each stream has its clock: arrival time');
SELECT is(run(120), 'wall 120', 'the wall clock');
SELECT is(reach(100), 'timer a100', 'and event time');

ROLLBACK TO fixture;
SELECT add_events(), add_events('others'), add_handler('{events, others}'), add_stream('own', streams => '{events}');
SELECT act($$ flow.add_timer(t(10)), flow.add_timer(t(20), 'own'), flow.add_timer(t(40), 'own') $$);
SELECT is(reach(30), 'own 20', 'a stream follows only the inputs that it lists');
SELECT is(reach(50, 'others'), 'timer a10', 'however far the others get');
INSERT INTO events VALUES ('a', t(35)), ('a', t(45)), ('a', t(46));
SELECT is(run(), 'a35, own 40, a45, a46', 'and its timers fire between messages');

ROLLBACK TO fixture;
SELECT add_events(), add_handler(), add_stream('slow', delay => '5 s');
SELECT act($$ flow.add_timer(t(10), 'slow'), flow.add_timer(t(12)), flow.add_timer(t(20), 'slow'), flow.add_timer(t(22)) $$);
SELECT is(reach(14), 'timer a12', 'a delay holds a timer back');
SELECT is(reach(15), 'slow 10', 'for that long');
SELECT is(reach(30), 'timer a22, slow 20', 'also among timers that come due together');

SELECT * FROM finish();
ROLLBACK;
