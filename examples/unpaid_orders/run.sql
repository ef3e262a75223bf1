\ir ../testing.sql

INSERT INTO orders
SELECT i, 'customer_' || i % 100, timestamptz '2025-01-01Z' + random() * interval '240 hours'
FROM generate_series(1, 1000) i;

-- Some payments come at the very moment of a deadline, which is too late.
INSERT INTO payments
SELECT order_id, at + (1 + floor(random() * 96)) * interval '1 hour' FROM orders WHERE random() < 0.8;

SELECT flow.start_pipeline('unpaid_orders');
SELECT flow.advance_watermark('unpaid_orders', source, '2025-02-01Z')
FROM unnest('{orders, payments}'::text[]) source;
