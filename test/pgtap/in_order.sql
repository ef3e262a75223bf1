-- Delivery in event-time order.
\ir setup.psql
\ir events.psql

SAVEPOINT fixture;

SELECT add_events(lag => '10 s'), add_handler(in_order => true), run();
SAVEPOINT started;
INSERT INTO events VALUES ('a', t(15)), ('b', t(12)), ('a', t(11));
SELECT is(run(), '', 'messages wait for the watermark');
SELECT is((SELECT backlog FROM flow.computations), 3::bigint, 'and count as backlog');
INSERT INTO events VALUES ('a', t(25)), ('b', t(13));
SELECT is(run(), 'a11, b12, b13', 'those before it are released in time order');
INSERT INTO events VALUES ('b', t(15), NULL), ('c', t(14), 'late');
SELECT is(run(), '', 'one at the watermark is held, and a late one is not delivered');
SELECT results_eq(
    $$ SELECT computation, stream, key, message ->> 'action', event_time FROM flow.dead_letters $$,
    $$ VALUES ('c', 'events', jsonb '{"k": "c"}', 'late', t(14)) $$, 'the late one is a dead letter');
SELECT is(rows_of('SELECT late_messages, dead_letters FROM flow.computations'), '(1,1)', 'and is counted');
SELECT flow.advance_watermark('p', 'events', t(15.000001));
SELECT is(run(), 'a15, b15', 'equal times keep the order of arrival');
SELECT flow.advance_watermark('p', 'events', 'infinity');
SELECT is(run(), 'a25', 'an infinite declaration releases the rest');
SELECT is((SELECT count(*) FROM flow.dead_letters), 1::bigint, 'the dead letter was written once');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', t(4), NULL), ('a', t(3), NULL), ('a', t(1), 'flow.add_timer(t(3)), flow.add_timer(t(5))'),
                          ('a', t(2), NULL), ('a', t(100), NULL);
SELECT is(run(), 'a1, a2, timer a3, a3, a4, timer a5', 'timers merge with messages by time, and go first');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', t(1), 'flow.set_timer(t(5))'), ('a', t(100), NULL), ('a', t(4), 'flow.set_timer(t(8))');
SELECT is(run(), 'a1, a4, timer a8', 'a timer that the watermark has passed can still be postponed in time');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', NULL);
SELECT throws_like('SELECT run()', '%is NULL or infinite', 'a NULL event time is an error, not a late row');

ROLLBACK TO fixture;
INSERT INTO events VALUES ('a', t(30)), ('a', t(1)), ('a', t(25));
SELECT add_events(lag => '10 s'), add_handler(in_order => true);
SELECT is(run(), 'a1', 'the end of a backfill is held too');
INSERT INTO events VALUES ('a', t(27)), ('a', t(21)), ('a', t(50));
SELECT is(run(), 'a21, a25, a27, a30', 'and merged with live rows');

ROLLBACK TO fixture;
SELECT add_events(), add_events('others'), add_handler('{events, others}', in_order => true), run();
INSERT INTO events VALUES ('a', t(1)), ('a', t(3)), ('a', t(9));
SELECT is(run(), '', 'messages wait for the slowest input');
INSERT INTO others VALUES ('b', t(2)), ('b', t(4));
SELECT is(run(), 'a1, b2, a3', 'and inputs merge by time');
INSERT INTO others VALUES ('b', t(3)), ('b', t(20));
SELECT is(run(), 'b4', 'either input can be the slowest');
SELECT is(rows_of('SELECT stream, secs(event_time) FROM flow.dead_letters'), '(others,3)',
          'a dead letter names its input');

SELECT * FROM finish();
ROLLBACK;
