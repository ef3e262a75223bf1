CALL flow.wait('device_offline');
CALL await('NOT EXISTS (SELECT FROM devices WHERE online)');

SELECT same_rows('TABLE status_changes', $$
    WITH gaps AS (
        SELECT *, at - lag(at) OVER w AS before, lead(at) OVER w - at AS after
        FROM arrivals WINDOW w AS (PARTITION BY device ORDER BY at))
    SELECT device, true, at FROM gaps WHERE before IS NULL OR before >= '100 ms'
    UNION ALL
    SELECT device, false, at + '100 ms' FROM gaps WHERE after IS NULL OR after >= '100 ms' $$);
