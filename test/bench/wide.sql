-- The cases of the workload "wide": other shapes of keys, rows and time.

-- Makes a table of events with these columns, and a case that counts them by "key".
CREATE PROCEDURE add_shape(name text, columns text, key text DEFAULT 'key', share int DEFAULT 1,
                           baseline text DEFAULT 'bigint key') LANGUAGE plpgsql AS $$
DECLARE
    shape text := 'shape_' || (SELECT count(*) FROM cases);
BEGIN
    EXECUTE format($sql$
        CREATE TABLE %1$s AS
        SELECT i, ts, %2$s FROM (SELECT i, ts, i * 2654435761 %% 4294967296 %% 10000 AS h FROM events_window) e
        WHERE i %% %4$s = 0;
        CREATE TABLE %1$s_expected AS SELECT %3$s, count(*) AS n FROM %1$s GROUP BY %3$s;
        CREATE TABLE %1$s_counts (LIKE %1$s_expected, PRIMARY KEY (%3$s)) WITH (fillfactor = 45);
        ALTER TABLE %1$s_counts ALTER n SET DEFAULT 0$sql$, shape, columns, key, share);
    INSERT INTO cases (name, baseline, definition, results, expected, events)
    VALUES (name, baseline, source(source_table => shape) || counter(key => key, state => shape || '_counts'),
            shape || '_counts', shape || '_expected', (SELECT sum(n) FROM per_key) / share);
END $$;

SELECT string_agg(format(CASE c % 3 WHEN 0 THEN '(i * %1$s %% 1009)::int' WHEN 1 THEN '''v'' || (i + %1$s) %% 97'
                                    ELSE 'h * %1$s / 8.0::float8' END || ' AS c%1$s', c), ', ') AS further
FROM generate_series(1, 47) c \gset

CALL add_shape('bigint key', 'h AS key', baseline => NULL);
CALL add_shape('skewed keys', 'CASE WHEN i % 10 < 9 THEN 0 ELSE h END AS key');
CALL add_shape('uuid key', 'md5(h::text)::uuid AS key');
CALL add_shape('100-byte text key', $$lpad(md5(h::text), 100, 'https://example.com/') AS key$$);
CALL add_shape('two-column key', $$h % 100 AS shop, 'item' || h / 100 AS item$$, 'shop, item');
CALL add_shape('50 columns', 'h AS key, ' || :'further', share => 7);
CALL add_shape('jsonb', $$h AS key, jsonb_build_object('id', i, 'page', '/p/' || h, 'tags', ARRAY['a', 'b'],
                                                       'agent', 'Mozilla/5.0 (X11; Linux x86_64)') AS body$$, share => 3);
CALL add_shape('toasted values', $$h AS key, (SELECT string_agg(md5(i || '/' || n), '')
                                              FROM generate_series(1, 256) n) AS body$$, share => 199);

-- A session ends after a minute of silence.  With few keys none does before the end; with many, a tenth of
-- them have a second event, which postpones a timer that has left the cache.
CREATE TABLE shuffled AS SELECT * FROM shape_0 ORDER BY hashint8(i);
CREATE TABLE many_keys AS
SELECT hashint8extended(i % (:n * 2), 0) AS key, timestamptz '2026-01-01Z' + i * interval '1 us' AS ts
FROM generate_series(1, :n * 22 / 10) i;
CREATE VIEW many_keys_expected AS SELECT key, count(*) FROM many_keys GROUP BY key;
INSERT INTO cases (name, baseline, results, expected, events, definition)
SELECT name, baseline, 'reports', expected, events,
       source(timed(), source_table => events_table) || reporter('count_in_session', 'in_order => true', 'end_session')
FROM (VALUES ('sessions, 10,000 keys', 'bigint key', 'shape_0', 'shape_0_expected', :n),
             ('sessions, out of order', 'sessions, 10,000 keys', 'shuffled', 'shape_0_expected', :n),
             ('sessions, ROWS keys', 'sessions, 10,000 keys', 'many_keys', 'many_keys_expected', :n * 22 / 10))
     v (name, baseline, events_table, expected, events);

CREATE VIEW live_expected AS SELECT key, count(*) FROM live_0 GROUP BY key;
INSERT INTO cases (name, baseline, expected, events, definition) VALUES
    ('one-row transactions', 'bigint key', 'live_expected', :n / 25,
     source(source_table => 'live_0', finite => false) || counter() || paused()
         || format($$CALL feed('live_0', 'SELECT * FROM events_window WHERE i < %s', 1);$$, :n / 25));
VACUUM ANALYZE;
