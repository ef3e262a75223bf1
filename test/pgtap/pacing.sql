-- What is read when: priority, max_drift and rescan_every.
\ir setup.psql
\ir events.psql

SAVEPOINT fixture;

SELECT add_events(), add_events('others'), add_handler(), flow.add_input('p', 'c', 'others', priority => 1), run();
INSERT INTO events VALUES ('a', t(1)), ('a', t(2));
INSERT INTO others VALUES ('b', t(3)), ('b', t(4));
SELECT is(run(), 'b3, b4, a1, a2', 'an input of a higher priority is read first');
SELECT flow.add_input('p', 'c', 'others', priority => -1);
INSERT INTO others VALUES ('b', t(5));
INSERT INTO events VALUES ('a', t(6));
SELECT is(run(), 'a6, b5', 'and one of a lower priority last');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 'events', from_table => 'events', event_time => 'at', out_of_orderness => '0', max_drift => '10 s');
SELECT add_handler('{events, others}');
INSERT INTO others VALUES ('b', t(0));
SAVEPOINT drifting;
SELECT add_events('others'), run();
INSERT INTO events VALUES ('a', t(10));
SELECT is(run(), 'a10', 'a source may be max_drift ahead of the others');
INSERT INTO events VALUES ('a', t(30));
SELECT is(run(), 'a30', 'a transaction may take it further');
INSERT INTO events VALUES ('a', t(31));
SELECT is(run(), '', 'but the next one waits');
SELECT is(rows_of($$ SELECT backlog FROM flow.sources WHERE source = 'events' $$), '(1)', 'in its backlog');
INSERT INTO others VALUES ('b', t(19));
SELECT is(run(), 'b19', 'until the others');
INSERT INTO others VALUES ('b', t(20));
SELECT is(run(), 'b20, a31', 'have come near enough');

ROLLBACK TO drifting;
SELECT add_events('others', finite => true), run();
INSERT INTO events VALUES ('a', t(30));
SELECT run();
INSERT INTO events VALUES ('a', t(31));
SELECT is(run(), 'a31', 'a source that has ended holds none back');

ROLLBACK TO drifting;
SELECT add_events('others', idle_timeout => '5 s'), run(1000);
INSERT INTO events VALUES ('a', t(30));
SELECT run(1001);
INSERT INTO events VALUES ('a', t(31));
SELECT is(run(1002) || '; ' || run(1100), '; a31', 'a silent one does until the clock moves it on');

ROLLBACK TO fixture;
INSERT INTO events (k) VALUES ('a');
SELECT add_handler();
SAVEPOINT rescanned;
SELECT flow.add_source('p', 'events', from_table => 'events', rescan_every => '10 s');
SELECT is(run(100), 'a100', 'a rescanned table is read at the start');
UPDATE events SET k = 'b';
INSERT INTO events (k) VALUES ('c');
SELECT is(run(109), '', 'its new rows are not captured');
SELECT is(run(110), 'b110, c110', 'it is read again, whole, after the period');
SELECT is(run(500) || '; ' || run(509), 'b500, c500; ', 'once, however many periods have passed');

ROLLBACK TO rescanned;
SELECT flow.add_source('p', 'events', from_query => 'SELECT max(k) AS k FROM events', row_type => 'events', rescan_every => '10 s');
SELECT run(100);
INSERT INTO events (k) VALUES ('z');
SELECT is(run(110), 'z110', 'so is a query');
SELECT isnt(flow.pipeline_state('p'), 'completed', 'which then is not finite');

SELECT * FROM finish();
ROLLBACK;
