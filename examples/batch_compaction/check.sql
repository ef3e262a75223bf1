CALL flow.wait('batch_compaction', 'completed');

SELECT same_rows('TABLE totals', 'SELECT word, sum(count) FROM events GROUP BY word');
SELECT same_rows('SELECT computation FROM flow.computations WHERE messages_in < 1500', $$ SELECT 'counter' $$);
