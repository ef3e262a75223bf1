-- For size.sh: starts a pipeline that leaves each of :keys keys with a state and a pending timer.

\o /dev/null
CREATE SCHEMA keys;
SET search_path = keys;
CREATE TABLE events AS
SELECT i::bigint AS key, timestamptz '2026-01-01Z' + i * interval '1 us' AS ts FROM generate_series(1, :keys) i;
CREATE TABLE counts (key bigint PRIMARY KEY, n bigint DEFAULT 0);
CREATE TABLE reports (LIKE counts);
CREATE FUNCTION count_and_remind(internal) RETURNS void LANGUAGE c AS 'flow_bench';
CREATE FUNCTION report_state(internal) RETURNS void LANGUAGE c AS 'flow_bench';

SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'events', from_table => 'events', event_time => 'ts', out_of_orderness => '1 hour');
SELECT flow.add_computation('p', 'count', inputs => '{events}', group_by => '{key}', state => 'counts',
    on_message => 'count_and_remind', on_timer => 'report_state', outputs => '{reports}');
SELECT flow.add_sink('p', 'reports', to_table => 'reports');
SELECT flow.start_pipeline('p');

CREATE VIEW expected AS SELECT count(*) AS events, :keys::bigint AS states, :keys::bigint AS timers FROM events;
SELECT format('CREATE VIEW stored AS SELECT sum(n)::bigint, count(*), (SELECT count(*) FROM %s) AS timers FROM counts',
              flow.timers_name(id))
FROM flow.part WHERE kind = 'timers' \gexec
