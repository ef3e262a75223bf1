-- Sends events_kafka through a sink, and prints rows per second.  It takes "connector" and "options".

\o /dev/null
SELECT count(*) AS rows FROM events_kafka \gset
SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'events', from_table => 'events_kafka', finite => true);
SELECT flow.add_sink('p', 'events', connector => :'connector', options => :'options');

CHECKPOINT;
SELECT clock_timestamp() AS started \gset
SELECT flow.start_pipeline('p');
CALL flow.wait('p', 'completed', timeout => '1 hour');
SELECT round(:rows / extract(epoch FROM statement_timestamp() - :'started')) AS rate \gset

SELECT flow.drop_pipeline('p');
\o
SELECT :rate;
