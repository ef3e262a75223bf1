-- Fails unless the relations that the variables results and expected name have the same rows.

SET work_mem = '1GB';
SET enable_sort = off;
SET jit = off;
SELECT (SELECT ARRAY[count(*), sum(hash_record_extended(r, 0))] FROM :results r) =
       (SELECT ARRAY[count(*), sum(hash_record_extended(r, 0))] FROM :expected r) AS equal \gset
\if :equal
\else
\warn :results and :expected
DO $$ BEGIN RAISE 'the pipeline and plain SQL have different results'; END $$;
\endif
