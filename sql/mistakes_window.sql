-- Mistakes in windows.  Each error should name the part and say what to do.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE e (k text, v int, doc json, at timestamptz);
CREATE TABLE narrow (k text, n bigint);
SELECT flow.create_pipeline('p'), flow.add_source('p', 'e', from_table => 'e', event_time => 'at', out_of_orderness => '0');

-- Lengths
SELECT flow.add_window('p', 'w', aggregates => 'count(*)', size => '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '1 min', gap => '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '0');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '1 month 1 day');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '1 day -1 hour');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '1 min', slide => '1 hour');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '1 month', slide => '30 days');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '24 hours', slide => '1 day', time_zone => 'Europe/Oslo');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '1 month', slide => '1 hour');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '1 week', slide => '1 s');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '1 min', allowed_lateness => '-1 s');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '1 day', time_zone => 'Europe/Atlantis');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', size => '1 day', time_zone => 'UTC+3');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', gap => '1 min', time_zone => 'Europe/Oslo');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', gap => '1 min', early => true);

-- Columns
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(value)', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'v', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(v), sum(v * v)', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(v) + 1', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'max(window_end)', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*) FROM narrow', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*); DROP TABLE narrow', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(v) OVER ()', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(random())', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'array_agg((k, v))', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(DISTINCT CASE WHEN v > 0 THEN (k, v) END)', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{doc}', 'count(*)', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{v + 1}', 'count(*)', '1 min');
SELECT flow.add_window('p', 'w', 'e', NULL, 'count(*)', '1 min', partitions => 2);
SELECT flow.add_window('p', 'narrow', 'e', '{k}', 'count(*) AS n', '1 min');
SELECT flow.add_window('p', repeat('w', 64), 'e', '{k}', 'count(*)', '1 min');

-- The graph
SELECT flow.add_window('p', 'e', 'e', '{k}', 'count(*)', '1 min');
SELECT flow.add_window('p', 'w', 'nothing', '{k}', 'count(*)', '1 min'), flow.start_pipeline('p');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', '1 min'), flow.add_input('p', 'w', 'e');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*)', '1 min', early => true),
       flow.add_window('p', 'hourly', 'w', '{k}', 'sum(count)', '1 hour');
SELECT flow.add_source('p', 'e', from_table => 'e', changes => true),
       flow.add_window('p', 'w', 'e', '{k}', 'count(*)', '1 min');

-- With windows open
INSERT INTO e VALUES ('a', 1, NULL, '2020-01-01Z');
SET client_min_messages = error;
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(v)', '1 min'), flow.run_pipeline('p');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(v)', '2 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(-v)', '1 min');
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(v) AS renamed', '1 min'), flow.run_pipeline('p');
SELECT flow.remove('p', 'w'), flow.add_window('p', 'w', 'e', '{k}', 'sum(v)', '2 min'), flow.run_pipeline('p');

-- Changes and duplicates
SELECT flow.reset_pipeline('p', true), flow.remove('p', 'w');
SELECT flow.add_source('p', 'e', from_table => 'e', changes => true, finite => true);
SELECT flow.add_source('p', 'e', from_table => 'e', changes => true, on_truncate => 'delete');
SELECT flow.add_source('p', 'e', from_table => 'e', on_truncate => 'refuse');
SELECT flow.add_source('p', 'e', from_table => 'e', changes => true, dedup_by => '{k}');
SELECT flow.add_source('p', 'e', from_table => 'e', changes => true), flow.add_stream('p', 'copy', 'e'),
       flow.add_computation('p', 'c', '{e}', outputs => '{copy}'), flow.start_pipeline('p');
SELECT flow.add_source('p', 'e', from_table => 'e', dedup_window => '1 day');
SELECT flow.add_source('p', 'e', from_table => 'e', dedup_by => '{doc}');
SELECT flow.add_source('p', 'e', from_table => 'e', dedup_by => '{id}');
SELECT flow.add_source('p', 'e', from_table => 'e', backfill_where => 'v');
SELECT flow.add_source('p', 'e', from_table => 'e', backfill_where => 'true) OR (true');
SELECT flow.add_source('p', 'e', from_table => 'e', backfill_where => 'v > 0', backfill => false);

SELECT flow.drop_pipeline('p');
DROP SCHEMA app CASCADE;
