CALL flow.wait('retryable_async_request', 'completed');

SELECT same_rows('TABLE totals', 'TABLE expected_totals');
SELECT same_rows('SELECT count(*) FROM open_requests', 'SELECT 0');
SELECT same_rows($$ SELECT computation FROM flow.computations WHERE timers_fired > 0 $$, $$ SELECT 'processor' $$);
