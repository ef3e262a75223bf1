-- How time moves while a source is silent.
\ir setup.psql
\ir events.psql

SAVEPOINT fixture;

SELECT flow.add_source('p', 'events', from_table => 'events'), add_handler(), run(0);
INSERT INTO events VALUES ('a', NULL, 'flow.add_timer(flow.event_time() + ''30 s'')');
SELECT is(run(100), 'a100', 'with no event_time, nothing is late');
SELECT is(run(129), '', 'a timer waits for the clock');
SELECT is(run(130), 'timer a130', 'and for nothing else');

ROLLBACK TO fixture;
SELECT add_events(lag => '10 s', idle_timeout => '60 s'), add_handler(), run(0);
SAVEPOINT started;

INSERT INTO events VALUES ('a', t(100), 'flow.add_timer(t(105)), flow.add_timer(t(300))');
SELECT is(run(100), 'a100', 'a row arrives on time');
SELECT is(run(159), '', 'nothing moves before idle_timeout');
SELECT is(run(160), 'timer a105', 'at idle_timeout the watermark moves on');
SELECT is(watermark(), '150', 'to the clock less out_of_orderness');
SELECT is(run(309), '', 'it keeps the clock''s pace');
SELECT is(watermark(), '150', 'an advance that nothing waits for is not logged');
SELECT is(run(), '', 'a run with no clock makes no idle advance');
SELECT is(run(310), 'timer a300', 'the last timer fires');
INSERT INTO events VALUES ('a', t(299));
SELECT is(run(311), 'a299 late', 'a row that was delayed for longer is late');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', t(100), 'flow.add_timer(t(105))');
SELECT run(100);
INSERT INTO events VALUES ('a', t(101));
SELECT run(150);
SELECT is(run(209), '', 'each row starts idle_timeout again');
SELECT is(run(210), 'timer a105', 'from its arrival');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', t(100), 'flow.add_timer(t(120)), flow.add_timer(t(1000))');
SELECT run(50000);
SELECT is(run(50060), 'timer a120', 'a pause in a replay of old rows moves the watermark');
SELECT is(watermark(), '150', 'only as far as the pause was long');

ROLLBACK TO fixture;
INSERT INTO events VALUES ('a', t(100), 'flow.add_timer(t(40000))');
SELECT add_events(lag => '10 s', idle_timeout => '60 s'), add_handler(), run(50000);
SELECT is(run(50059), '', 'idle_timeout counts from the backfill');
SELECT is(run(50060), 'timer a40000', 'a backfilled row counts as on time');

ROLLBACK TO fixture;
SELECT add_events(lag => '10 s', idle_timeout => '60 s'), add_handler(in_order => true), run(0);
INSERT INTO events VALUES ('a', t(100));
SELECT is(run(100), '', 'in_order holds the last row');
SELECT is(run(160), 'a100', 'until the source is idle');

ROLLBACK TO fixture;
SELECT add_events(), add_events('others', idle_timeout => '60 s'), add_handler('{events, others}'), run(0);
INSERT INTO events VALUES ('a', t(10), 'flow.add_timer(t(15))'), ('a', t(20), 'flow.add_timer(t(35))');
SELECT is(run(20), 'a10, a20', 'a source with no rows holds the others back');
SELECT is(run(60), 'timer a15', 'until its idle_timeout');
INSERT INTO others VALUES ('b', t(19)), ('b', t(30));
SELECT is(run(70), 'b19 late, b30', 'its first rows may then be late');
INSERT INTO events VALUES ('a', t(40));
SELECT is(run(80), 'a40', 'and it holds the others back again');

SELECT * FROM finish();
ROLLBACK;
