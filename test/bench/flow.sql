-- Times one workload on flow, checks its results, and prints events per second.
-- Takes the variables events (a table), rows, workload (a file) and language (c or plpgsql).

\o /dev/null
CREATE SCHEMA run;
SET search_path = run, public;
SELECT :'language' = 'c' AS in_c \gset
SELECT flow.create_pipeline('p');

-- Defines the parts of the pipeline, the table "results" and the view "expected".
\ir :workload

CHECKPOINT;
SELECT clock_timestamp() AS started \gset
SELECT flow.start_pipeline('p');
CALL flow.wait('p', 'completed', timeout => '1 hour');
SELECT round(:rows / extract(epoch FROM clock_timestamp() - :'started')) AS rate \gset

-- As Bench.java does: compare the count and the sum of the rows' hashes.
SET work_mem = '1GB';
SET enable_sort = off;
SET jit = off;
DO $$
BEGIN
    IF (SELECT ARRAY[count(*), sum(hash_record_extended(r, 0))] FROM results r) <>
       (SELECT ARRAY[count(*), sum(hash_record_extended(r, 0))] FROM expected r) THEN
        RAISE 'the pipeline and plain SQL have different results';
    END IF;
END $$;

SELECT flow.drop_pipeline('p');
DROP SCHEMA run CASCADE;
\echo :rate
