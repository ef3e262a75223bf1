\ir ../testing.sql

CREATE TABLE expected_totals AS
SELECT k * 1844674407370955161::numeric AS key, total_length
FROM unnest('{554, 234, 334, 651, 425, 442, 323, 233, 756, 524}'::int[]) WITH ORDINALITY t (total_length, k);

-- Each total is cut at 30 random places, so a piece may be empty.
WITH cuts AS (
    SELECT key, floor(random() * total_length)::int AS place FROM expected_totals, generate_series(1, 30)
    UNION ALL
    SELECT key, total_length FROM expected_totals)
INSERT INTO events
SELECT key, repeat(chr(97 + place % 26), place - lag(place, 1, 0) OVER (PARTITION BY key ORDER BY place))
FROM cuts ORDER BY random();

SELECT flow.configure('retryable_async_request', '{"parameters": {"retry_after": "100 ms"}}');
CALL make_finite('retryable_async_request');
SELECT flow.start_pipeline('retryable_async_request');
