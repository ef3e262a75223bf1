CALL flow.wait('word_count', 'completed');

-- The numbers are too short to count.
SELECT same_rows('TABLE word_counts', $$ VALUES ('hello', 1000), ('world', 1000), ('sentence', 1000) $$);
