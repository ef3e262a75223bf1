-- A pgTAP test that moves the watermark.
\set ON_ERROR_STOP on
BEGIN;
CREATE EXTENSION IF NOT EXISTS pgtap;
\ir pipeline.sql

CREATE PROCEDURE run_until(up_to timestamptz) LANGUAGE sql AS $$
    SELECT flow.advance_watermark('unpaid_orders', 'orders', up_to);
    SELECT flow.advance_watermark('unpaid_orders', 'payments', up_to);
    SELECT flow.run_pipeline('unpaid_orders');
$$;
SELECT plan(4);

INSERT INTO orders VALUES (1, 'Ann', '2025-03-01 10:00Z'), (2, 'Bo', '2025-03-01 10:00Z');
INSERT INTO payments VALUES (1, '2025-03-01 12:00Z');
CALL run_until('2025-03-02 09:59Z');
SELECT is_empty('TABLE reminders', 'no one is reminded within a day');

CALL run_until('2025-03-02 10:00Z');
SELECT results_eq('SELECT customer FROM reminders', ARRAY['Bo'], 'then those are who have not paid');
SELECT results_eq('SELECT stream FROM flow.timers', ARRAY['cancel'], 'and one timer is left');

CALL run_until('2025-03-04 10:00Z');
SELECT results_eq('SELECT order_id::int FROM cancellations', ARRAY[2], 'which cancels the order');

SELECT * FROM finish();
ROLLBACK;
