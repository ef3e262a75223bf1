-- The cases of the workload "bad_rows": one event in a hundred fails, and is set aside.

CREATE TABLE events_bad AS SELECT i, key, ts, (i % 100 <> 0)::int AS value FROM events_window;
CREATE TABLE events_good AS SELECT i, key, ts, 1 AS value FROM events_window;
CREATE TABLE per_good_key AS SELECT key, count(*) AS n FROM events_bad WHERE value > 0 GROUP BY key;
CREATE TABLE checked_reports (LIKE events_bad, CHECK (value > 0));
CREATE TABLE unique_reports (LIKE events_bad);
CREATE UNIQUE INDEX ON unique_reports ((i * value));
CREATE VIEW checked AS SELECT key, count(*) AS n FROM checked_reports GROUP BY key;
CREATE VIEW uniques AS SELECT key, count(*) AS n FROM unique_reports WHERE value > 0 GROUP BY key;

CREATE TABLE allowed AS SELECT 1 AS value;
ALTER TABLE allowed ADD PRIMARY KEY (value);
CREATE TABLE referring_reports (LIKE events_bad, FOREIGN KEY (value) REFERENCES allowed);
CREATE TABLE deferring_reports (LIKE events_bad, FOREIGN KEY (value) REFERENCES allowed INITIALLY DEFERRED);
CREATE TABLE triggering_reports (LIKE events_bad);
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.value = 0 THEN
        RAISE 'no value';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER refuse BEFORE INSERT ON triggering_reports FOR EACH ROW EXECUTE FUNCTION refuse();
SELECT format('CREATE VIEW %s AS SELECT key, count(*) AS n FROM %1$s_reports GROUP BY key', name)
FROM unnest('{referring, deferring, triggering}'::text[]) name \gexec

CREATE FUNCTION count_or_fail(internal) RETURNS void LANGUAGE c AS 'flow_bench';
SELECT format($sql$
    CREATE FUNCTION pl_divide(e %1$s, INOUT s counts) LANGUAGE plpgsql AS $$
    BEGIN
        s.n := s.n + 1 / e.value;
    END $$;
    CREATE FUNCTION pl_raise(e %1$s, INOUT s counts) LANGUAGE plpgsql AS $$
    BEGIN
        s.n := s.n + 1;
        IF e.value = 0 THEN
            RAISE 'no value';
        END IF;
    END $$;
    CREATE FUNCTION pl_divide_batch(es %1$s[]) RETURNS SETOF %1$s LANGUAGE plpgsql AS $$
    BEGIN
        RETURN QUERY SELECT e.i, e.key, e.ts, 1 / e.value FROM unnest(es) e;
    END $$;
    CREATE FUNCTION pl_return(e %1$s) RETURNS %1$s LANGUAGE plpgsql AS $$
    BEGIN
        RETURN e;
    END $$;
    CREATE FUNCTION pl_return_batch(es %1$s[]) RETURNS SETOF %1$s LANGUAGE plpgsql AS $$
    BEGIN
        RETURN QUERY SELECT * FROM unnest(es);
    END $$;
    CREATE FUNCTION pl_count_and_emit(e %1$s, INOUT s counts) LANGUAGE plpgsql AS $$
    BEGIN
        s.n := s.n + 1;
        PERFORM flow.emit(e);
    END $$;
    CREATE FUNCTION sql_divide(e %1$s, INOUT s counts) LANGUAGE sql AS 'SELECT s.key, s.n + 1 / e.value'$sql$, events)
FROM unnest('{events_good, events_bad}'::text[]) events \gexec

CREATE FUNCTION copier(handler text, target text, sink_on_error text DEFAULT NULL, state text DEFAULT NULL)
RETURNS text
    RETURN format($$SELECT flow.add_stream('p', 's1', 'events_bad'), flow.add_sink('p', 's1', %L, on_error => %L),
                           flow.add_computation('p', 'copy', '{s0}', '{key}', '{s1}', on_message => %L,
                                                state => %L, on_error => 'dead_letter');$$,
                  target, sink_on_error, handler, state);

INSERT INTO cases (name, baseline, results, expected, definition)
SELECT name || suffix, CASE WHEN suffix <> '' THEN name END, results, expected,
       source(source_table => events) || definition
FROM (VALUES (1, 'C', 'counts', counter('count_or_fail', $$on_error => 'dead_letter'$$)),
             (2, 'PL/pgSQL', 'counts', counter('pl_divide', $$on_error => 'dead_letter'$$)),
             (3, 'RAISE', 'counts', counter('pl_raise', $$on_error => 'dead_letter'$$)),
             (4, 'LANGUAGE sql', 'counts', counter('sql_divide', $$on_error => 'dead_letter'$$)),
             (5, 'batches', 'checked', copier('pl_divide_batch', 'checked_reports')),
             (6, 'CHECK', 'checked', copier('pl_return', 'checked_reports')),
             (7, 'CHECK, by the sink', 'checked', copier('pl_return', 'checked_reports', 'dead_letter')),
             (8, 'UNIQUE', 'uniques', copier('pl_return', 'unique_reports')),
             (9, 'UNIQUE, by the sink', 'uniques', copier('pl_return', 'unique_reports', 'dead_letter')),
             (10, 'foreign key', 'referring', copier('pl_return', 'referring_reports')),
             (11, 'trigger', 'triggering', copier('pl_return', 'triggering_reports')),
             (12, 'deferred', 'deferring', copier('pl_return', 'deferring_reports')),
             (13, 'trigger, C', 'triggering', copier('copy_event', 'triggering_reports')),
             (14, 'foreign key, batches', 'referring', copier('pl_return_batch', 'referring_reports')),
             (15, 'foreign key, state', 'referring',
              copier('pl_count_and_emit', 'referring_reports', state => 'counts')))
         c (place, name, results, definition),
     (VALUES ('', 'events_good', 'per_key'), (', 1% bad', 'events_bad', 'per_good_key')) v (suffix, events, expected)
ORDER BY place, suffix;
