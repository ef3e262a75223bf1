-- Adding, replacing and cancelling event-time timers.
\ir setup.psql
\ir events.psql

SELECT add_events(), add_handler(), run();
CREATE FUNCTION run_to(seconds numeric) RETURNS text LANGUAGE sql
    AS $$ SELECT flow.advance_watermark('p', 'events', t(seconds)); SELECT run() $$;
SAVEPOINT fixture;

INSERT INTO events VALUES ('a', t(1), 'flow.add_timer(t(30)), flow.add_timer(t(10)), flow.add_timer(t(10))'),
                          ('b', t(2), 'flow.add_timer(t(20))'), ('a', t(3), 'flow.add_timer(t(30))');
SELECT run();
SELECT is(rows_of('TABLE timers'), '(a,10) (a,30) (b,20)', 'equal timers collapse');
SAVEPOINT stored;

SELECT is(run_to(9.999999), '', 'a timer does not fire early');
SELECT is(run_to(10), 'timer a10', 'it fires when the watermark is at its time');
SELECT is(run_to(99), 'timer b20, timer a30', 'timers fire once, in time order across keys');
SELECT is_empty('TABLE timers', 'a timer that has fired is gone');
SELECT is((SELECT timers_fired FROM flow.computations), 3::bigint, 'and counted');

ROLLBACK TO stored;
INSERT INTO events VALUES ('a', t(4), 'flow.add_timer(t(10))');
SELECT is(run_to(10), 'a4, timer a10', 'a timer collapses with a stored one');

ROLLBACK TO stored;
INSERT INTO events VALUES ('a', t(4), 'flow.set_timer(t(40))');
SELECT run();
SELECT is(run_to(39), 'timer b20', 'set_timer cancels the other timers of its key only');
SELECT is(run_to(40), 'timer a40', 'a postponed timer fires at its new time');

ROLLBACK TO stored;
INSERT INTO events VALUES ('b', t(4), 'flow.set_timer(t(5))');
SELECT run();
SELECT is(run_to(99), 'timer b5, timer a10, timer a30', 'set_timer can bring a timer forward');

ROLLBACK TO stored;
INSERT INTO events VALUES ('a', t(4), 'flow.cancel_timers()');
SELECT is(run_to(99), 'a4, timer b20', 'cancel_timers cancels all of the key''s');

ROLLBACK TO stored;
INSERT INTO events VALUES ('a', t(4), 'flow.cancel_timers(at => t(10)), flow.cancel_timers(at => t(20))');
SELECT is(run_to(99), 'a4, timer b20, timer a30', 'or the one at a time, if it has one');

ROLLBACK TO stored;
INSERT INTO events VALUES ('a', t(4), 'flow.add_timer(t(5)), flow.cancel_timers(), flow.add_timer(t(6))');
SELECT is(run_to(9), 'a4, timer a6', 'the calls of one handler apply in order');

ROLLBACK TO fixture;
INSERT INTO events VALUES ('a', t(50), 'flow.add_timer(t(10))'), ('a', t(50), NULL);
SELECT is(run(), 'a50, timer a10, a50', 'a timer in the past fires before the next message');

ROLLBACK TO fixture;
INSERT INTO events VALUES ('a', t(1), 'flow.add_timer(t(10))'), ('a', t(10), NULL);
SELECT is(run(), 'a1, timer a10, a10', 'a timer fires before a message of the same time');

ROLLBACK TO fixture;
INSERT INTO events VALUES (NULL, t(1), 'flow.add_timer(t(10))'), (repeat('k', 9000), t(1), 'flow.add_timer(t(10))');
SELECT run();
INSERT INTO events SELECT k, t(2), 'flow.set_timer(t(20))' FROM events;
SELECT run();
SELECT is(rows_of('SELECT length(k), at FROM timers'), '(9000,20) (,20)', 'with no state, a key may be long or NULL');

ROLLBACK TO fixture;
CREATE OR REPLACE FUNCTION on_timer() RETURNS void
    RETURN note(secs(flow.trigger_time())::text, 'for', secs(flow.event_time())::text);
INSERT INTO events VALUES ('a', t(1), 'flow.add_timer(t(10)), flow.add_timer(t(20), event_time => t(2))');
SELECT run();
SELECT is(run_to(99), '10 for 10, 20 for 2', 'a timer''s event time is its trigger time unless given');

ROLLBACK TO fixture;
CREATE OR REPLACE FUNCTION on_timer() RETURNS void LANGUAGE sql
    AS $$ SELECT note(secs(flow.trigger_time())::text); SELECT flow.add_timer(flow.trigger_time() + '10 s') $$;
INSERT INTO events VALUES ('a', t(1), 'flow.add_timer(t(10))');
SELECT is(run_to(35), 'a1, 10, 20, 30', 'a periodic timer catches up with the watermark');
SELECT is(rows_of('TABLE timers'), '(a,40)', 'and waits there');

CREATE FUNCTION try(action text) RETURNS text LANGUAGE sql
    AS $$ INSERT INTO events VALUES ('a', t(50), action); SELECT run() $$;
SELECT throws_like($$ SELECT try('flow.add_timer(NULL)') $$, '%must not be NULL', 'a timer needs a time');
SELECT throws_like($$ SELECT try('flow.set_timer(''infinity'')') $$, '%must be finite', 'a finite one');
SELECT throws_like($$ SELECT try('flow.add_timer(t(60), ''other'')') $$, '%no timer stream "other"',
                   'and a timer stream that exists');
SELECT flow.add_computation('p', 'plain', inputs => '{events}', on_message => 'on_event');
SELECT throws_like($$ SELECT try('flow.add_timer(t(60))') $$, '%has no timers', 'and an on_timer handler');

SELECT * FROM finish();
ROLLBACK;
