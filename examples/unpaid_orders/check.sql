CALL flow.wait('unpaid_orders');

SELECT same_rows('TABLE reminders', $$
    SELECT order_id, customer, o.at + '24 hours' FROM orders o LEFT JOIN payments p USING (order_id)
    WHERE p.at IS NULL OR p.at >= o.at + '24 hours' $$);
SELECT same_rows('TABLE cancellations', $$
    SELECT order_id, o.at + '72 hours' FROM orders o LEFT JOIN payments p USING (order_id)
    WHERE p.at IS NULL OR p.at >= o.at + '72 hours' $$);
SELECT same_rows('SELECT count(*) FROM unpaid', 'SELECT 0');
