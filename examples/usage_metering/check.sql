CALL flow.wait('usage_metering');

SELECT same_rows('SELECT customer, window_start, events, units FROM monthly_usage', $$
    SELECT customer, date_trunc('month', at, 'America/New_York'), count(*), sum(units) FROM sent GROUP BY 1, 2 $$);
SELECT same_rows('SELECT duplicates FROM flow.sources', 'SELECT count(*) - count(DISTINCT event_id) FROM usage');
