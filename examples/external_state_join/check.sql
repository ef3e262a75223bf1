CALL flow.wait('external_state_join');

SELECT same_rows('TABLE named_events', $$ VALUES (1, 'alice-v1'), (1, 'alice-v2') $$);
