-- Counts and sums per key in tumbling windows of 10 s, each emitted by a timer.

CREATE TABLE results (
    key bigint, window_start timestamptz, n bigint, total bigint, PRIMARY KEY (window_start, key));
CREATE VIEW expected AS
SELECT key, date_bin('10 s', ts, '2026-01-01Z'), count(*), sum(value) FROM :events GROUP BY 1, 2;

\if :in_c
-- A row for each key, as in Flink; flow_bench.c says how it holds several windows.
\set group_by '{key}'
CREATE TABLE open_windows (
    key bigint PRIMARY KEY, window_start timestamptz DEFAULT '-infinity',
    n bigint DEFAULT 0, total bigint DEFAULT 0, parked bytea DEFAULT '');

CREATE FUNCTION on_event(internal) RETURNS void LANGUAGE c AS 'flow_bench', 'window_on_event';
CREATE FUNCTION on_timer(internal) RETURNS void LANGUAGE c AS 'flow_bench', 'window_on_timer';
\else
-- A row for each key and window, which leaves the interpreter less to do.
SELECT ARRAY['key', $$date_bin('10 s', ts, '2026-01-01Z')$$] AS group_by \gset
CREATE TABLE open_windows (
    key bigint, window_start timestamptz, n bigint DEFAULT 0, total bigint DEFAULT 0,
    PRIMARY KEY (key, window_start));
\endif

\if :in_plpgsql
CREATE FUNCTION on_event(e :events, INOUT s open_windows) LANGUAGE plpgsql AS $$
BEGIN
    IF s.n = 0 THEN
        PERFORM flow.add_timer(s.window_start + interval '10 s');
    END IF;
    s.n := s.n + 1;
    s.total := s.total + e.value;
END $$;

CREATE FUNCTION on_timer(INOUT s open_windows) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(s);
    s := NULL;
END $$;
\endif

SELECT flow.add_source('p', 'events', from_table => :'events', finite => true,
    event_time => 'ts', out_of_orderness => '2 s');
SELECT flow.add_computation('p', 'window', inputs => '{events}', group_by => :'group_by',
    state => 'open_windows', on_message => :on_message, on_timer => :on_timer, companion => :'in_companion',
    outputs => '{results}');
SELECT flow.add_sink('p', 'results', to_table => 'results');
