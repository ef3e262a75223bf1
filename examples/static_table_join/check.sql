CALL flow.wait('static_table_join');

SELECT same_rows('TABLE named_events', $$ VALUES (1, 'alice') $$);
