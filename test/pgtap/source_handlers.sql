-- Sources with handlers.
\ir setup.psql

-- A line has the times of its events, in seconds.  A negative one is only a heartbeat.
CREATE TABLE lines (id serial PRIMARY KEY, device text, times int[]);
CREATE TABLE events (device text, at timestamptz, n int);
CREATE TABLE counters (device text PRIMARY KEY, n int DEFAULT 0);

CREATE FUNCTION parse(m lines) RETURNS void LANGUAGE sql AS $$
    SELECT flow.emit(ROW(m.device, t(abs(s)), 0), distribute => s >= 0) FROM unnest(m.times) s
$$;
CREATE FUNCTION parse_batch(ms lines[]) RETURNS SETOF events LANGUAGE sql AS $$
    SELECT device, t(s), 0 FROM unnest(ms), unnest(times) s
$$;
CREATE FUNCTION number(m lines, INOUT s counters) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.emit(ROW(m.device, t(m.times[1]), s.n));
END $$;
CREATE FUNCTION on_event(m events) RETURNS void LANGUAGE sql AS $$
    SELECT note(secs(flow.event_time()) || CASE WHEN flow.is_late() THEN ' late' ELSE '' END),
           CASE WHEN m.device = 'alarm' THEN flow.add_timer(m.at + '10 s') END
$$;
CREATE FUNCTION on_timer() RETURNS void RETURN note('timer', secs(flow.trigger_time())::text);

CREATE FUNCTION define(on_message text DEFAULT 'parse', lag interval DEFAULT '0', idle_timeout interval DEFAULT NULL,
                       finite boolean DEFAULT false)
RETURNS void
    RETURN flow.add_source('p', 'lines', from_table => 'lines', on_message => on_message, outputs => '{events}', mode => 'swift',
                           event_time => 'at', out_of_orderness => lag, idle_timeout => idle_timeout, finite => finite);
CREATE FUNCTION put(times int[], device text DEFAULT 'a') RETURNS void LANGUAGE sql
    AS $$ INSERT INTO lines (device, times) VALUES (device, times) $$;
CREATE FUNCTION watermark() RETURNS numeric RETURN (SELECT secs(watermark) FROM flow.computations WHERE computation = 'c');
SELECT flow.add_computation('p', 'c', inputs => '{events}', on_message => 'on_event', on_timer => 'on_timer');
SAVEPOINT fixture;

SELECT define(lag => '2 s'), put('{30, 10}'), put('{}'), put('{20}');
UPDATE lines SET device = 'b' WHERE times = '{30, 10}';
SELECT is(run(), '30, 10, 20', 'the backfill is in key order, and event time is read from the emitted rows');
SELECT is(watermark(), 28.0, 'the watermark moves at its end');
SELECT put('{50}'), put('{29}'), put('{27}');
SELECT is(run(), '50, 29, 27 late', 'and not inside a transaction');
SELECT is(watermark(), 48.0, 'but after it');
SELECT put('{-70}');
SELECT is(run() || watermark(), '68', 'a row that is not distributed only moves the watermark');
SELECT put('{80}', 'alarm'), flow.advance_watermark('p', 'lines', t(90)), put('{85}');
SELECT is(run(), '80, timer 90, 85 late', 'advance_watermark is ordered with the rows');
SELECT is(rows_of('SELECT secs(watermark) FROM flow.sources'), '(90)', 'flow.sources shows the handler''s watermark');
SELECT throws_like($$ SELECT put('{NULL}'), run() $$, 'event time of a row for stream "events" is NULL%', 'a row needs an event time');

ROLLBACK TO fixture;
SELECT define(), flow.configure('p', '{"max_rows_per_epoch": 1}'), put('{30}'), put('{10}'), put('{20}');
SELECT is(run(), '30, 10, 20', 'the end of an epoch is not the end of a backfill');
SELECT put('{60}'), put('{40}'), put('{50}');
SELECT is(run(), '60, 40, 50', 'or of a transaction');

ROLLBACK TO fixture;
SELECT define('parse_batch'), run();
INSERT INTO lines (device, times) SELECT 'a', ARRAY[20000 - i] FROM generate_series(1, 10000) i;
SELECT run();
SELECT is(rows_of($$ SELECT messages_in, late_messages, secs(watermark) FROM flow.computations WHERE computation = 'c' $$),
          '(10000,0,19999)', 'nor is the end of a batch or a chunk');

ROLLBACK TO fixture;
SELECT define(idle_timeout => '5 s'), run(100), put('{100}', 'alarm');
SELECT is(run(100), '100', 'with idle_timeout');
SELECT is(run(104), '', 'a silent source stands still for that long');
SELECT is(run(120), 'timer 110', 'and then follows the clock');

ROLLBACK TO fixture;
SELECT define(finite => true), put('{1}', 'alarm');
SELECT is(run(), '1, timer 11', 'a finite source''s end fires all timers');
SELECT is(flow.pipeline_state('p'), 'completed', 'and completes the pipeline');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 'lines', from_table => 'lines', on_message => 'parse', outputs => '{events}', mode => 'swift',
                       skip_if => $$ device = 'b' $$);
SELECT run(0), put('{1}'), put('{2}', 'b');
SELECT is(run(500), '500', 'with no event_time it is the arrival time; skip_if is of the raw rows');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 'lines', from_table => 'lines', on_message => 'number', outputs => '{events}',
                       state => 'counters', partition_by => '{device}', event_time => 'at', out_of_orderness => '0');
SELECT flow.add_sink('p', 'events', to_table => 'events');
SELECT put(ARRAY[i], 'd' || i * i % 7) FROM generate_series(1, 50) i;
SELECT run();
SELECT put(ARRAY[i], 'd' || i * i % 11) FROM generate_series(51, 100) i;
SELECT run();
SELECT bag_eq('TABLE events', 'SELECT device, t(times[1]), row_number() OVER (PARTITION BY device ORDER BY id) FROM lines',
              'a transform source has a state for each partition_by, and its rows in order');
SELECT bag_eq('TABLE counters', 'SELECT device, count(*) FROM lines GROUP BY 1', 'in its table');
SELECT is(watermark(), 100.0, 'and one watermark');

ROLLBACK TO fixture;
CREATE FUNCTION timed(m lines) RETURNS void RETURN flow.emit(ROW('a', t(1), 0), event_time => t(2));
SELECT throws_like($$ SELECT define('timed'), put('{1}'), run() $$, 'the source''s event_time says%', 'an emit cannot give another time');

SELECT * FROM finish();
ROLLBACK;
