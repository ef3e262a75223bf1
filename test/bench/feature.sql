-- Times one pipeline of features.sql, checks its results, and prints a line of the report.
-- Takes the variables place and rows.

\o /dev/null
SET search_path = features, public;
SELECT * FROM features WHERE place = :place \gset
TRUNCATE counts, reports;
SELECT flow.create_pipeline('p');
:definition

CHECKPOINT;
SELECT clock_timestamp() AS started \gset
SELECT flow.start_pipeline('p');
CALL flow.wait('p', 'completed', timeout => '1 hour');
UPDATE features SET rate = :rows / extract(epoch FROM statement_timestamp() - :'started') WHERE place = :place;

\ir check.sql
SELECT flow.drop_pipeline('p');

\o
SELECT rtrim(format('%-20s %10s %8s %s', f.name, f.rate, round(f.rate::numeric / b.rate, 2) || 'x', b.name))
FROM features f LEFT JOIN features b ON b.name = f.baseline WHERE f.place = :place;
