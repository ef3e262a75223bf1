-- C handlers for keys, batches and hooks, and the calls that go with them.
\ir setup.psql
\ir sales.psql

CREATE EXTENSION flow_test_handlers;
SAVEPOINT fixture;

SELECT use('c_sum_key', 'totals', partitions => 2), sell(1, 9000), run(), sell(9001, 9100), run();
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'a key''s handler selects each of its messages');
SELECT bag_eq('SELECT k, sum(v) FROM results GROUP BY k', 'SELECT k, n FROM expected_totals', 'and has its key with none selected');
SELECT cmp_ok((SELECT count(*) FROM results), '<', 100::bigint, 'it gets many at a time');

ROLLBACK TO fixture;
SELECT use('c_sum_batch', 'totals', on_timer => 'c_report_batch'), sell(1, 3000, keys => 101), run();
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'in a batch, the state is that of the selected message');
SELECT bag_eq($$ SELECT key ->> 'k', trigger_time FROM flow.timers $$, $$ SELECT k, max(at) + '1 h' FROM sales GROUP BY k $$,
              'and so are the timers');
SELECT flow.advance_watermark('p', 'sales', t(9000)), run();
SELECT bag_eq('SELECT k, v FROM results', 'SELECT k, total FROM expected_totals', 'a batch of timers has each one''s state');
SELECT is((SELECT min(id) FROM results), 51, 'all that are due');
SELECT is_empty('TABLE totals', 'and can clear it');

ROLLBACK TO fixture;
INSERT INTO totals VALUES ('a', 1, 10), ('b', 1, 20);
SELECT flow.remove('p', 'sales');
SELECT flow.add_computation('p', 'c', state => 'totals', on_visit => 'c_report_batch', visit_every => '10 s',
                            outputs => '{results}', partitions => 1);
SELECT run(0), run(10);
SELECT is(rows_of('SELECT k, v FROM results') || rows_of('TABLE totals'), '(a,10) (b,20)', 'so has a batch of visits');

ROLLBACK TO fixture;
SELECT flow.add_computation('p', 'c', inputs => '{sales}', outputs => '{results}', on_message => 'c_tally',
                            on_init => 'c_init', on_sync => 'c_sync');
SELECT flow.configure('p', '{"max_rows_per_epoch": 2}'), sell(1, 5);
SELECT is(run(), 'job 2, job 4, job 5', 'a job''s data lasts from on_init through its epochs');
SELECT sell(6, 6);
SELECT is(run(), 'job 1', 'and starts from zero in the next job');

ROLLBACK TO fixture;
CREATE FUNCTION on_result(m results) RETURNS void
    RETURN note(secs(flow.event_time())::text || CASE WHEN flow.message_id() LIKE '%mine' THEN ' mine' ELSE '' END);
CREATE FUNCTION on_timer() RETURNS void RETURN note('timer');
CREATE FUNCTION act(action text) RETURNS text LANGUAGE sql AS $$
    INSERT INTO sales SELECT i, action, 0, t(i) FROM generate_series(1, 3) i;
    SELECT run();
$$;
SELECT use('c_act_on_batch', 'totals', on_timer => 'on_timer'), flow.add_timer_stream('p', 'c', 'other', on_timer => 'on_timer');
SELECT flow.add_computation('p', 'next', inputs => '{results}', on_message => 'on_result');
SELECT flow.add_throttler('p', 'slow', rate => 100, burst => 1);
SAVEPOINT acting;

SELECT is(act('defaults'), '1', 'with none selected, all are an emit''s parents');
ROLLBACK TO acting;
SELECT is(act('selected'), '3', 'or else the selected one');
ROLLBACK TO acting;
SELECT is(act('parents'), '2', 'or those in the options');
ROLLBACK TO acting;
SELECT is(act('event_time'), '61', 'the options can give an event time');
ROLLBACK TO acting;
SELECT is(act('id_suffix'), '1 mine', 'or the end of the id');
ROLLBACK TO acting;
SELECT is(act('hidden') || rows_of('TABLE results'), '', 'or hide the row');
ROLLBACK TO acting;
SELECT act('timers');
SELECT is(rows_of('SELECT stream, secs(trigger_time), secs(event_time) FROM flow.timers'),
          '(other,181,1) (timers,121,1) (timers,181,1)', 'flow_change_timers names a timer stream');
ROLLBACK TO acting;
SELECT clock_timestamp() AS began, act('throttle') \gset
SELECT cmp_ok(clock_timestamp() - :'began', '>=', '0.2 s', 'flow_throttle waits for its tokens');

ROLLBACK TO acting;
SELECT throws_like(format('SELECT act(%L)', action), error, action || ' is an error')
FROM (VALUES ('no_message', 'a batch has no current message%'),
             ('no_state', 'a batch has no current message%'),
             ('bad_parent', 'a parent is outside the batch of 3'),
             ('bad_index', 'the index is outside the batch of 3')) v (action, error);

SELECT * FROM finish();
ROLLBACK;
