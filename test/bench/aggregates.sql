-- The cases of the workload "aggregates": each kind of window, and of aggregate.

-- The same events with a key for every fifth, and the first of them.
CREATE TABLE events_sparse AS SELECT i, ts, i * 2654435761 % (:n / 5) AS key, value FROM events_window ORDER BY i;
CREATE TABLE events_few AS SELECT * FROM events_window WHERE i < :n / 100 ORDER BY i;
CREATE TABLE window_reports (key bigint, window_start timestamptz, window_end timestamptz, x numeric);
CREATE TABLE early_reports (LIKE window_reports, PRIMARY KEY (window_start, key));

-- Adds a case, and a table of its right results.  "length" is a size or, with no slide, a gap.
CREATE PROCEDURE add_case(name text, baseline text, events text, aggregate text, length interval, slide interval,
                          early boolean = false) LANGUAGE plpgsql AS $$
DECLARE
    expected text := 'expected_' || md5(name);
    results text := CASE WHEN early THEN 'early_reports' ELSE 'window_reports' END;
    rows bigint;
BEGIN
    SET LOCAL work_mem = '1GB';
    EXECUTE format('CREATE TABLE %s (LIKE window_reports); INSERT INTO %1$s ', expected) || format(CASE
        WHEN slide IS NULL THEN $sql$
            SELECT key, min(ts), max(ts) + %3$L, %2$s
            FROM (SELECT *, count(*) FILTER (WHERE pause >= %3$L) OVER (PARTITION BY key ORDER BY ts) AS session
                  FROM (SELECT *, ts - lag(ts) OVER (PARTITION BY key ORDER BY ts) AS pause FROM %1$s) e) e
            GROUP BY key, session $sql$
        WHEN slide = length THEN $sql$
            SELECT key, s, s + %3$L, %2$s FROM %1$s, date_bin(%4$L, ts, '1970-01-01Z') s GROUP BY 1, 2 $sql$
        ELSE $sql$
            SELECT key, s, s + %3$L, sum(x)
            FROM (SELECT key, date_bin(%4$L, ts, '1970-01-01Z') AS pane, %2$s AS x FROM %1$s GROUP BY 1, 2) panes,
                 generate_series(pane - interval %3$L + %4$L, pane, %4$L) s GROUP BY 1, 2 $sql$ END,
        events, aggregate, length, slide);

    EXECUTE format('SELECT count(*) FROM %s', events) INTO rows;
    INSERT INTO cases (name, baseline, results, expected, events, definition)
    VALUES (name, baseline, results, expected, rows, source(timed(), source_table => events) || format(
        $sql$SELECT flow.add_window('p', 'w', 's0', '{key}', %L, %s => %L, slide => %L, early => %L),
                    flow.add_sink('p', 'w', %L, %L);$sql$,
        aggregate || ' AS x', CASE WHEN slide IS NULL THEN 'gap' ELSE 'size' END, length, slide, early,
        results, CASE WHEN early THEN 'upsert' ELSE 'append' END));
END $$;

CALL add_case('tumbling', NULL, 'events_window', 'sum(value)', '10 s', '10 s');
CALL add_case('sum of bigints', 'tumbling', 'events_window', 'sum(i)', '10 s', '10 s');
CALL add_case('sum of numerics', 'tumbling', 'events_window', 'sum(value::numeric)', '10 s', '10 s');
CALL add_case('five aggregates', 'tumbling', 'events_window',
              'count(*) + min(value) + max(value) + avg(value) + stddev(value)', '10 s', '10 s');
CALL add_case('count(DISTINCT)', 'tumbling', 'events_window', 'count(DISTINCT value)', '10 s', '10 s');
CALL add_case('median', 'tumbling', 'events_window', 'percentile_disc(0.5) WITHIN GROUP (ORDER BY value)', '10 s', '10 s');
CALL add_case('count(DISTINCT), a day', 'tumbling', 'events_window', 'count(DISTINCT value)', '1 day', '1 day');
CALL add_case('early', 'tumbling', 'events_window', 'sum(value)', '10 s', '10 s', early => true);
CALL add_case('sessions', 'tumbling', 'events_window', 'sum(value)', '10 s', NULL);

-- Hopping windows give as many rows as tumbling ones of their slide, and 59 more for each key.
CALL add_case('tumbling by 1 s', 'tumbling', 'events_window', 'sum(value)', '1 s', '1 s');
CALL add_case('60 slides of 1 s', 'tumbling by 1 s', 'events_window', 'sum(value)', '60 s', '1 s');
CALL add_case('tumbling by 0.2 s', 'tumbling', 'events_window', 'sum(value)', '0.2 s', '0.2 s');
CALL add_case('60 slides of 0.2 s', 'tumbling by 0.2 s', 'events_window', 'sum(value)', '12 s', '0.2 s');

CALL add_case('many keys', 'tumbling', 'events_sparse', 'sum(value)', '1 day', '1 day');
CALL add_case('many keys, sessions', 'many keys', 'events_sparse', 'sum(value)', '200 s', NULL);
CALL add_case('many keys, count(DISTINCT)', 'many keys', 'events_sparse', 'count(DISTINCT value)', '1 day', '1 day');

CALL add_case('few rows', NULL, 'events_few', 'sum(value)', '1 s', '1 s');
CALL add_case('few rows, sessions', 'few rows', 'events_few', 'sum(value)', '1 s', NULL);
CALL add_case('few rows, count(DISTINCT)', 'few rows', 'events_few', 'count(DISTINCT value)', '1 s', '1 s');
CALL add_case('few rows, 60 slides', 'few rows', 'events_few', 'sum(value)', '60 s', '1 s');
