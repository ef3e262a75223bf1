-- Prepares a workload's floor: an empty table for its results, and those in two files.
-- Takes the variables events, workload and file.

\o /dev/null
CREATE SCHEMA run;
SET search_path = run, public;
\set language c
\ir language.sql
SELECT flow.create_pipeline('p');
\ir :workload
SELECT flow.drop_pipeline('p');

CREATE FUNCTION call(e :events, INOUT s :events) LANGUAGE plpgsql PARALLEL SAFE AS 'BEGIN END';

SET work_mem = '1GB';
SET jit = off;
INSERT INTO results SELECT * FROM expected ORDER BY 1, 2;
SELECT format('COPY (SELECT * FROM results WHERE (ctid::text::point)[0] * 2 %s %s) TO %L (FORMAT binary)',
              half, pg_relation_size('results') / 8192, :'file' || place)
FROM (VALUES ('<', 0), ('>=', 1)) v (half, place) \gexec
