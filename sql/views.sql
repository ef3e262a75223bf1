-- What the views show.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only
\pset format aligned
\pset tuples_only off
SET TimeZone = UTC;
SET DateStyle = ISO;
SET IntervalStyle = postgres;

CREATE TABLE clicks (user_id bigint, at timestamptz);
CREATE TABLE results (LIKE clicks);
CREATE FUNCTION on_click(m clicks) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    ASSERT m.user_id > 0, 'no such user';
    PERFORM flow.emit(m), flow.set_timer(m.at + '10 min', event_time => m.at);
END $$;
CREATE FUNCTION on_timer() RETURNS void LANGUAGE sql AS '';

SELECT flow.create_pipeline('p', workers => 1),
       flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at', out_of_orderness => '1 min'),
       flow.add_computation('p', 'c', '{clicks}', '{user_id}', '{results}', on_message => 'on_click',
                            on_timer => 'on_timer', in_order => true, partitions => 2),
       flow.add_sink('p', 'results', to_table => 'results') \gset

-- Before the first start
SELECT pipeline, state, owner = current_user::regrole AS mine, workers, backlog, lag, last_error FROM flow.pipelines;
SELECT * FROM flow.computations \gx
SELECT flow.explain('p');

-- Two rows handled, a timer fired, a row held, one late, and one unread
INSERT INTO clicks VALUES (1, '2020-01-01 10:00'), (2, '2020-01-01 10:15'), (3, '2020-01-01 10:20');
SELECT flow.run_pipeline('p') \gset
INSERT INTO clicks VALUES (4, '2020-01-01 09:00');
SELECT flow.run_pipeline('p') \gset
INSERT INTO clicks VALUES (5, '2020-01-01 10:20');

SELECT state, backlog, lag > '0' AS lags FROM flow.pipelines;
SELECT pipeline, source, messages, future_messages, watermark, backlog, ended FROM flow.sources;
SELECT pipeline, computation, mode, partitions, messages_in, messages_out, late_messages, skipped, dead_letters, timers_fired,
       visits, watermark, backlog, waiting_for
FROM flow.computations \gx
SELECT pipeline, computation, partition, lower_key, upper_key, pid, watermark FROM flow.partitions ORDER BY partition;
SELECT * FROM flow.timers;
SELECT pipeline, computation, stream, key, message, event_time, error, failed_at <= now() AS dated FROM flow.dead_letters \gx

-- Working
SELECT flow.start_pipeline('p') \gset
CALL flow.wait('p');
SELECT backlog, waiting_for FROM flow.computations;
SELECT partition, pid IN (SELECT pid FROM pg_stat_activity) AS has_worker FROM flow.partitions ORDER BY partition;

-- Stuck on a message, and past it
INSERT INTO clicks VALUES (0, '2020-01-01 10:30'), (6, '2020-01-01 11:00');
\set VERBOSITY terse
CALL flow.wait('p');
SELECT pipeline, computation, sqlstate, error, context LIKE '%on_click%' AS has_context, attempts > 0 AS tried, message
FROM flow.errors \gx
SELECT last_error, waiting_for FROM flow.pipelines JOIN flow.computations USING (pipeline);

SELECT flow.skip_message('p', 'c') \gset
CALL flow.wait('p');
SELECT count(*) AS errors FROM flow.errors;
SELECT key, error FROM flow.dead_letters ORDER BY id;

-- Dead letters can be deleted.
DELETE FROM flow.dead_letters WHERE pipeline = 'p' AND key = '{"user_id": 4}';
SELECT key FROM flow.dead_letters;

SELECT flow.drop_pipeline('p') \gset

DROP SCHEMA app CASCADE;
