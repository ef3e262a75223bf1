-- What happens when every source has ended.
\ir setup.psql
\ir events.psql

CREATE FUNCTION every_10s() RETURNS void LANGUAGE sql AS $$
    SELECT on_timer();
    SELECT flow.add_timer(flow.trigger_time() + '10 s');
$$;
SET LOCAL statement_timeout = '10 s';
SELECT add_events(lag => '1 hour', finite => true);
SAVEPOINT fixture;

INSERT INTO events VALUES ('a', t(1), 'flow.add_timer(t(1e9))'), ('b', t(2), 'flow.add_timer(t(5))');
SELECT add_handler(in_order => true);
SELECT is(run(), 'a1, b2, timer b5, timer a1000000000', 'all held rows are released and all timers fire');
SELECT is(watermark(), 'infinity', 'the watermark is infinite');
SELECT is(flow.pipeline_state('p'), 'completed', 'the pipeline is completed');
INSERT INTO events VALUES ('a', t(3));
SELECT is(run(), '', 'and reads nothing more');
SELECT is(flow.pipeline_state('p'), 'completed', 'and stays so');

ROLLBACK TO fixture;
SELECT add_handler(), run();
SELECT is(flow.pipeline_state('p'), 'completed', 'an empty source completes');

ROLLBACK TO fixture;
INSERT INTO events VALUES ('a', t(0), 'flow.add_timer(t(10))'), ('b', t(35), NULL);
SELECT add_handler(on_timer => 'every_10s');
SELECT is(run(), 'a0, b35, timer a10, timer a20, timer a30', 'a periodic timer stops at the last event time');
SELECT is(flow.pipeline_state('p'), 'completed', 'so that the pipeline completes');

ROLLBACK TO fixture;
INSERT INTO events VALUES ('a', t(0), 'flow.add_timer(t(10)), flow.add_timer(t(35))');
SELECT add_handler(on_timer => 'every_10s');
SELECT is(run(), 'a0, timer a10, timer a20, timer a30, timer a35', 'or at its key''s last timer, if that is later');

ROLLBACK TO fixture;
INSERT INTO events VALUES ('a', t(0), 'flow.add_timer(t(1010))');
SELECT add_handler(timers => 'system_time', on_timer => 'every_10s');
SELECT is(run(1000), 'a0, timer a1010', 'system_time timers fire at the end, and do not go on');
SELECT is(flow.pipeline_state('p'), 'completed', 'so that the pipeline completes');

ROLLBACK TO fixture;
INSERT INTO events VALUES ('a', t(0), 'flow.add_timer(t(1010))');
SELECT add_handler(timers => 'real_time');
SELECT is(run(1000), 'a0', 'a real_time timer still waits for its time');
SELECT isnt(flow.pipeline_state('p'), 'completed', 'and "completed" waits for it');
SELECT is(run(1010), 'timer a1010', 'it fires with no input left');
SELECT is(flow.pipeline_state('p'), 'completed', 'which completes the pipeline');

ROLLBACK TO fixture;
INSERT INTO events VALUES ('a', t(0), 'flow.add_timer(t(10))');
SELECT add_events('others'), add_handler('{events, others}');
SELECT is(run(), 'a0', 'one input''s end does not fire timers');
INSERT INTO others VALUES ('b', t(10));
SELECT is(run(), 'timer a10, b10', 'they follow the inputs that go on');
SELECT is(flow.pipeline_state('p'), 'stopped', 'and the pipeline is not completed');

SELECT * FROM finish();
ROLLBACK;
