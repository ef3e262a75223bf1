-- The cases of the workload "changes": updates, deletes and duplicates.  The clock includes the producer.

CREATE TABLE live_mirror (LIKE events_window, PRIMARY KEY (i));
CREATE FUNCTION count_changes(internal) RETURNS void LANGUAGE c AS 'flow_bench';
CREATE FUNCTION pl_count_changes(e live_0, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + CASE flow.operation() WHEN 'insert' THEN 1 WHEN 'delete' THEN -1 ELSE 0 END;
END $$;
CREATE VIEW still_there AS SELECT key, count(*) AS n FROM live_0 GROUP BY key;
CREATE VIEW counted AS SELECT * FROM counts WHERE n > 0;

-- Each row is inserted and updated, and every other one is deleted.
INSERT INTO cases (name, baseline, results, expected, events, definition, meanwhile)
SELECT name || suffix, baseline || suffix, results, expected, rows * 2.5, definition, format($$
           INSERT INTO live_0 SELECT * FROM events_window WHERE i < %s;
           UPDATE live_0 SET value = value + 1;
           DELETE FROM live_0 WHERE i %% 2 = 0;$$, rows)
FROM (VALUES (1, 'inserts only', NULL, 'live_0', 'live_0', source(NULL, 's0', 'live_0', false) || counter()),
             (2, 'changes, C', 'inserts only', 'counted', 'still_there',
              source('changes => true', 's0', 'live_0', false) || counter('count_changes')),
             (3, 'changes, PL/pgSQL', 'inserts only', 'counted', 'still_there',
              source('changes => true', 's0', 'live_0', false) || counter('pl_count_changes')),
             (4, 'changes, upsert sink', 'inserts only', 'live_mirror', 'live_0',
              source('changes => true', 's0', 'live_0', false) || $$SELECT flow.add_sink('p', 's0', 'live_mirror', 'upsert');$$))
         c (place, name, baseline, results, expected, definition),
     (VALUES ('', :n / 5), (', few rows', :n / 500)) s (suffix, rows)
ORDER BY suffix, place;

INSERT INTO cases (name, baseline, expected, events, definition, meanwhile)
SELECT name || suffix, baseline || suffix,
       format('(SELECT key, count(*) FROM (SELECT DISTINCT key, %s FROM live_0) d GROUP BY key)', coalesce(id, 'i')), rows,
       source(options, 's0', 'live_0', false) || counter(),
       format($$CALL feed('live_0', 'SELECT * FROM events_window WHERE i < %s', 20000);$$, rows)
FROM (VALUES (1, 'no dedup', NULL, NULL, NULL),
             (2, 'nearly all duplicates', 'no dedup', 'value', $$dedup_by => '{key, value}'$$),
             (3, 'no duplicates', 'no dedup', NULL, $$dedup_by => '{i}'$$),
             (4, 'no duplicates, for 1 s', 'no dedup', NULL, $$dedup_by => '{i}', dedup_window => '1 s'$$))
         c (place, name, baseline, id, options),
     (VALUES ('', :n), (', few rows', :n / 100)) s (suffix, rows)
ORDER BY suffix, place;
