CALL flow.wait('async_request', 'completed');

SELECT same_rows('TABLE totals', 'TABLE expected_totals');
