-- Runs the pipeline over the clicks that are already in the table.

-- A file has an end, and there its last sessions close.
\o /dev/null
SELECT flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at',
    out_of_orderness => '5 s', finite => true);
SELECT flow.start_pipeline('p');
CALL flow.wait('p', 'completed', timeout => '1 hour');
\o

\pset title 'The busiest sessions'
\pset footer off
SELECT * FROM sessions ORDER BY clicks DESC, started, user_id LIMIT 20;
