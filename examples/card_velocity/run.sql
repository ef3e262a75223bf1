\ir ../testing.sql

SELECT flow.start_pipeline('card_velocity');

-- A few of the cards make most of the payments, which are loaded in no order.
INSERT INTO payments
SELECT i, 'card_' || floor(200 * random() ^ 3), timestamptz '2025-01-01Z' + i * interval '7 s'
FROM generate_series(1, 2000) i ORDER BY random();

SELECT flow.advance_watermark('card_velocity', 'payments', '2025-01-02Z');
