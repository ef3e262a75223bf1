\ir ../testing.sql

INSERT INTO orders SELECT i, random() * 300, round((random() * 99)::numeric, 2) FROM generate_series(1, 1000) i;

SELECT flow.start_pipeline('customer_totals');

INSERT INTO orders SELECT i, random() * 300, 10 FROM generate_series(500, 1500) i
ON CONFLICT (order_id) DO UPDATE SET amount = orders.amount + 1;
UPDATE orders SET customer = customer + 1 WHERE random() < 0.2;
UPDATE orders SET status = 'cancelled' WHERE random() < 0.2;
UPDATE orders SET status = 'open', amount = 5 WHERE random() < 0.2;
DELETE FROM orders WHERE random() < 0.4;
