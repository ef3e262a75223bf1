-- Times one pipeline of cases.sql, checks its results, and prints events per second.
-- Takes the variable place.

\o /dev/null
SET search_path = cases, public;
SELECT * FROM cases WHERE place = :place \gset
SELECT 'TRUNCATE ' || oid::regclass FROM pg_class
WHERE relnamespace = 'cases'::regnamespace AND relkind = 'r' AND relname ~ 'counts|reports|live' \gexec
SELECT flow.create_pipeline('p');
:definition

SELECT CASE WHEN flow.get_spec('p') @? '$.sources.*.finite ? (!(@ == true))' THEN '' ELSE 'completed' END AS goal \gset
CHECKPOINT;
SELECT clock_timestamp() AS started \gset
SELECT flow.start_pipeline('p');
:meanwhile
CALL flow.wait('p', nullif(:'goal', ''), timeout => '1 hour');
SELECT round(:events / extract(epoch FROM statement_timestamp() - :'started')) AS rate \gset

\ir check.sql
SELECT flow.drop_pipeline('p');
\echo :rate
