CALL flow.wait('customer_totals');

SELECT same_rows('TABLE totals', $$
    SELECT customer, count(*), sum(amount) FROM orders WHERE status <> 'cancelled' GROUP BY customer $$);
