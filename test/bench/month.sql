-- Feeds one month-long window through a queue, and prints the rows and kB that it stores before it closes.
-- Takes the variable rows, a multiple of 100,000.

\o /dev/null
CREATE SCHEMA run;
SET search_path = run, public;
CREATE TYPE reading AS (key int, value bigint, at timestamptz);
CREATE FUNCTION readings(first bigint, count bigint) RETURNS TABLE (key int, value bigint, at timestamptz) STABLE
BEGIN ATOMIC
    SELECT i % 10000, i % 1009, timestamptz '2026-01-01Z' + i * (interval '30 days' / :rows)
    FROM (SELECT generate_series(first, first + count - 1)) s (i);
END;

SELECT flow.create_pipeline('p'), flow.create_queue('meter', 'reading');
SELECT flow.add_source('p', 'meter', from_table => 'meter', event_time => 'at', out_of_orderness => '0'),
       flow.add_window('p', 'totals', 'meter', '{key}', 'count(*), sum(value), avg(value), min(value), max(value), stddev(value)',
                       '1 month');
CREATE TABLE results OF totals;
SELECT flow.add_sink('p', 'totals', 'results'), flow.start_pipeline('p');

SELECT format('INSERT INTO meter SELECT * FROM readings(%s, 100000)', first)
FROM generate_series(0, :rows::bigint - 1, 100000) first \gexec
CALL flow.wait('p', timeout => '1 hour');

SELECT sum(flow.execute_as('postgres', '', 'SELECT FROM ' || oid::regclass)) AS stored,
       sum(pg_total_relation_size(oid)) / 1024 AS kb
FROM pg_class WHERE relname ~ '^(panes|kept|timers)_\d+$' \gset

SELECT flow.advance_watermark('p', 'meter', '2026-02-01Z');
CALL flow.wait('p');
CREATE VIEW expected AS
SELECT key, timestamptz '2026-01-01Z' AS starts, timestamptz '2026-02-01Z' AS ends,
       count(*), sum(value), avg(value), min(value), max(value), stddev(value)
FROM readings(0, :rows) GROUP BY key;
\set results results
\set expected expected
\ir check.sql
SELECT flow.drop_pipeline('p');
DROP SCHEMA run CASCADE;
\o
SELECT :stored, round(:kb);
