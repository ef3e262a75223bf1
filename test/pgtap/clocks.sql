-- Timers on the arrival clock and on the wall clock.
\ir setup.psql
\ir events.psql

SAVEPOINT fixture;

SELECT add_events(), add_handler(timers => 'system_time'), run(0);
INSERT INTO events VALUES ('a', t(1), 'flow.add_timer(flow.system_time() + ''30 s'')');
SELECT run(1000);
SAVEPOINT waiting;
SELECT flow.advance_watermark('p', 'events', t(9999));
SELECT is(run(1029), '', 'a system_time timer does not follow the watermark');
SELECT is(run(1030), 'timer a1030', 'it fires on the arrival clock of a silent source');
ROLLBACK TO waiting;
INSERT INTO events VALUES ('a', t(2));
SELECT is(run(1031), 'timer a1030, a2', 'and before a message that arrived after its time');

ROLLBACK TO fixture;
SELECT add_events(), add_handler(timers => 'real_time'), run(0);
INSERT INTO events VALUES ('a', t(1), 'flow.add_timer(t(1030))');
SELECT run(1000);
SAVEPOINT waiting;
SELECT is(run(1029), '', 'a real_time timer waits for the wall clock');
SELECT is(run(1030), 'timer a1030', 'and fires at its time');

ROLLBACK TO fixture;
SELECT add_events(), add_handler(timers => 'real_time'), run();
INSERT INTO events VALUES ('a', t(1), 'flow.add_timer(flow.system_time() + ''1 hour'')');
SELECT is(run(), 'a1', 'a run does not wait for a timer in the future');
SELECT is((SELECT count(*) FROM timers), 1::bigint, 'which stays stored');

ROLLBACK TO fixture;
INSERT INTO events VALUES ('a', t(1), 'flow.add_timer(t(2))'), ('a', t(10), NULL);
INSERT INTO others VALUES ('b', t(20));
SELECT add_events(), add_events('others');
SAVEPOINT filled;
SELECT add_handler('{events, others}', timers => 'system_time');
SELECT is(run(1000), 'a1, a10, b20, timer a2', 'system_time timers wait for every backfill');
ROLLBACK TO filled;
SELECT add_handler('{events, others}', timers => 'real_time');
SELECT is(run(1000), 'a1, a10, b20, timer a2', 'so do real_time timers');

ROLLBACK TO fixture;
SELECT add_events(), add_events('others'), add_handler('{events, others}', timers => 'system_time'), run(0);
INSERT INTO events VALUES ('a', t(1), 'flow.add_timer(t(1030))');
SELECT run(1000);
SELECT is(run(1030), 'timer a1030', 'an input with no rows does not hold the arrival clock back');

SELECT * FROM finish();
ROLLBACK;
