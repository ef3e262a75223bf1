-- The workload "window" in one call.  Its results have a column more.

CREATE TABLE results (
    key bigint, window_start timestamptz, window_end timestamptz, n bigint, total bigint,
    PRIMARY KEY (window_start, key));
CREATE VIEW expected AS
SELECT key, window_start, window_start + '10 s', count(*), sum(value)
FROM :events, date_bin('10 s', ts, '2026-01-01Z') window_start GROUP BY 1, 2;

SELECT flow.add_source('p', 'events', from_table => :'events', finite => true,
    event_time => 'ts', out_of_orderness => '2 s');
SELECT flow.add_window('p', 'results', input => 'events', group_by => '{key}', size => '10 s',
    aggregates => 'count(*) AS n, sum(value) AS total');
SELECT flow.add_sink('p', 'results', to_table => 'results');
