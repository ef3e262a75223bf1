-- Creates events_WORKLOAD, which Flink and flow both read:
--   psql -v workload=count10k|count1m|window|join|kafka -v n=10000000 -f load.sql
-- Blocks of 1,000 events alternate between two partitions, one per reader, each stored in time order.
\set ON_ERROR_STOP on
SELECT 'events_' || :'workload' AS t, 'events_' || :'workload' || '_0' AS t0, 'events_' || :'workload' || '_1' AS t1,
       CASE :'workload'
         WHEN 'count10k' THEN $$'w' || h % 10000 AS key$$
         WHEN 'count1m'  THEN $$'w' || h % 1000000 AS key$$
         WHEN 'kafka'    THEN $$'w' || h % 10000 AS key, (i % 100)::int AS value$$
         WHEN 'window'   THEN $$h % 1000 AS key, (i % 100)::int AS value$$
         WHEN 'join'     THEN $$CASE WHEN i % 2 = 0 THEN i / 2 WHEN click THEN i / 2 - h % 1000 ELSE n + i END AS id, click$$
       END AS columns \gset

CREATE OR REPLACE TEMP VIEW formula AS
SELECT i, timestamptz '2026-01-01 00:00:00Z' + i / 10 * interval '1 ms' AS ts, :columns
FROM (SELECT *, i % 2 = 1 AND h % 4 = 1 AND i / 2 >= h % 1000 AS click
      FROM (SELECT i, i * 2654435761 % 4294967296 AS h, :n::bigint AS n
            FROM (SELECT generate_series(0, :n::bigint - 1) AS i) s) s) s;

DROP TABLE IF EXISTS :t;
CREATE TABLE :t (LIKE formula) PARTITION BY LIST ((i / 1000 % 2));
CREATE TABLE :t0 PARTITION OF :t FOR VALUES IN (0);
CREATE TABLE :t1 PARTITION OF :t FOR VALUES IN (1);
INSERT INTO :t SELECT * FROM formula;
DROP VIEW formula;
VACUUM ANALYZE :t;
CHECKPOINT;
