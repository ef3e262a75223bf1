-- What features.sql, wide.sql and bad_rows.sql build their pipelines from.  Each counts events per key, in its own way.

\o /dev/null
CREATE SCHEMA cases;
SET search_path = cases, public;

-- A baseline comes before the cases that are compared with it.  "meanwhile" runs after the start.
-- Tables with "counts", "reports" or "live" in their names are emptied before each.
CREATE TABLE cases (place serial, name text, baseline text, definition text, meanwhile text DEFAULT '',
                    results text DEFAULT 'counts', expected text DEFAULT 'per_key', events bigint DEFAULT :n);

CREATE TABLE counts (key bigint PRIMARY KEY, n bigint DEFAULT 0) WITH (fillfactor = 45);
CREATE TABLE reports (LIKE counts);
CREATE TABLE per_key AS SELECT key, count(*) AS n FROM events_window GROUP BY key;
CREATE VIEW per_event AS SELECT i AS key, 1::bigint AS n FROM events_window;

SELECT format('CREATE FUNCTION %s(internal) RETURNS void LANGUAGE c AS ''flow_bench''', name)
FROM unnest('{count_on_event, count_on_key, count_on_batch, count_and_postpone, count_and_postpone_named,
              count_and_remind, count_in_session, report_state, end_session, add_own_timer, copy_event,
              copy_with_parents, copy_with_suffix, copy_and_hide, copy_to_either}'::text[]) name \gexec

-- The parts.  "options" are further arguments of the call.
CREATE FUNCTION source(options text DEFAULT NULL, name text DEFAULT 's0', source_table text DEFAULT 'events_window',
                       finite boolean DEFAULT true)
RETURNS text RETURN format($$SELECT flow.add_source('p', %L, from_table => %L, finite => %L%s);$$,
                           name, source_table, finite, ', ' || options);
CREATE FUNCTION timed() RETURNS text RETURN $$event_time => 'ts', out_of_orderness => '2 s'$$;
CREATE FUNCTION counter(handler text DEFAULT 'count_on_event', options text DEFAULT NULL, after int DEFAULT 0,
                        key text DEFAULT 'key', state text DEFAULT 'counts')
RETURNS text RETURN format($$SELECT flow.add_computation('p', %1$L, inputs => '{s%2$s}', group_by => '{%3$s}',
                                                         state => %1$L, on_message => %4$L%5$s);$$,
                           state, after, key, handler, ', ' || options);
CREATE FUNCTION reporter(handler text, options text DEFAULT NULL, on_timer text DEFAULT 'report_state',
                         key text DEFAULT 'key')
RETURNS text RETURN counter(handler, concat_ws(', ', format($$on_timer => %L, outputs => '{reports}'$$, on_timer), options),
                            key => key) || $$SELECT flow.add_sink('p', 'reports', to_table => 'reports');$$;
CREATE FUNCTION paused() RETURNS text
    RETURN $$SELECT flow.start_pipeline('p'), flow.pause_pipeline('p'); CALL flow.wait('p', 'paused');$$;

-- Inserts a query's rows, so many to a transaction.
CREATE PROCEDURE feed(target regclass, query text, size int) LANGUAGE plpgsql AS $$
DECLARE
    rows events_window[];
BEGIN
    FOR rows IN EXECUTE format('SELECT array_agg(e::events_window ORDER BY i) FROM (%s) e GROUP BY i / %s ORDER BY i / %2$s',
                               query, size)
    LOOP
        SET LOCAL synchronous_commit = off;
        EXECUTE format('INSERT INTO %s SELECT * FROM unnest($1)', target) USING rows;
        COMMIT;
    END LOOP;
END $$;
CREATE TABLE live_0 (LIKE events_window);
CREATE TABLE live_1 (LIKE events_window);
