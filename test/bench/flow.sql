-- Times one workload on flow, checks its results, and prints one figure.  It takes these variables:
--   events, rows          the table, and its size
--   workload, language    a file, and c, plpgsql or companion
--   workers, partitions   0 partitions for the default
--   filled                whether the source is backfilled before the clock starts
--   figure                rate, in events per second; ms; or cpu, in nanoseconds per event

\o /dev/null
CREATE SCHEMA run;
SET search_path = run, public;
\ir language.sql
SELECT flow.create_pipeline('p', workers => :workers);

-- Defines the parts of the pipeline, the table "results" and the view "expected".
\ir :workload
SELECT flow.configure('p', jsonb_build_object('partitions', :partitions), computation)
FROM flow.computations WHERE :partitions > 0;

\if :filled
SELECT flow.get_spec('p') AS spec \gset
SELECT flow.set_spec('p', :'spec'::jsonb || '{"computations": {}, "sinks": {}}'), flow.start_pipeline('p');
CALL flow.wait('p', 'completed', timeout => '1 hour');
SELECT flow.set_spec('p', :'spec');
\endif

-- Of the whole machine: user, nice, system and interrupts, which Linux counts in hundredths of a second.
CREATE VIEW cpu AS
SELECT sum(ticks::bigint) * 1e7 AS ns
FROM regexp_split_to_table(split_part(pg_read_file('/proc/stat'), E'\n', 1), ' +') WITH ORDINALITY f (ticks, place)
WHERE place IN (2, 3, 4, 7, 8);

\if :in_companion
-- The clock starts once a connection for each core waits for work.
DO $$
BEGIN
    FOR attempt IN 1..6000 LOOP
        PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
        IF count(*) >= 2 FROM pg_stat_activity WHERE query ILIKE 'CALL flow.await_work%' THEN
            RETURN;
        END IF;
    END LOOP;
    RAISE 'the companion did not attach twice';
END $$;
\endif

CHECKPOINT;
SELECT clock_timestamp() AS started, ns AS cpu_before FROM cpu \gset
SELECT flow.start_pipeline('p');
CALL flow.wait('p', 'completed', timeout => '1 hour');
SELECT round(:rows / seconds) AS rate, round(seconds * 1000) AS ms, round((ns - :cpu_before) / :rows) AS cpu
FROM extract(epoch FROM statement_timestamp() - :'started') seconds, cpu \gset

\if :in_companion
\! kill "$COMPANION_PID"
\endif

\set results results
\set expected expected
\ir check.sql
SELECT flow.drop_pipeline('p');
DROP SCHEMA run CASCADE;
\o
SELECT CASE :'figure' WHEN 'rate' THEN :rate WHEN 'ms' THEN :ms ELSE :cpu END;
