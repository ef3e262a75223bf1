CALL flow.wait('wait_click_join');

SELECT same_rows('TABLE joined_actions', $$
    SELECT hit_id, hit_time, hit_payload, hit_time, hit_time + click_after, click_after IS NOT NULL
    FROM script WHERE shown $$);
SELECT same_rows('SELECT count(*) FROM open_hits', 'SELECT 0');
