\ir ../testing.sql

INSERT INTO subscribers
SELECT key, i, 'region_' || i % 7
FROM (VALUES (1, 1000), (2, 50), (3, 1)) sizes (key, size), generate_series(1, size) i;

SELECT flow.configure('multiplexer', '{"parameters": {"timer_period": "20 ms", "batch_size": 50}}');
SELECT flow.start_pipeline('multiplexer');

-- Key 1 comes again in the middle of its scan.  Key 4 has no rows.
INSERT INTO updates VALUES (1, 'old'), (2, 'new'), (3, 'new'), (4, 'new');
CALL await('EXISTS (SELECT FROM deliveries WHERE secondary_key = 200)');
INSERT INTO updates VALUES (1, 'new');
