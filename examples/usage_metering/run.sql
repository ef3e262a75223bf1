\ir ../testing.sql

CREATE TABLE sent AS
SELECT md5(i::text)::uuid AS event_id, floor(random() * 40)::int AS customer, round((random() * 9)::numeric, 2) AS units,
       timestamptz '2025-02-01Z' + i * interval '20 min' AS at
FROM generate_series(1, 5000) i;

SELECT flow.start_pipeline('usage_metering');

-- Some events are held up for two days, and a third of all are sent again.
INSERT INTO usage SELECT * FROM sent WHERE at < '2025-03-02Z' AND (at < '2025-02-28Z' OR customer > 9);
INSERT INTO usage SELECT * FROM sent EXCEPT TABLE usage;
INSERT INTO usage SELECT * FROM sent WHERE random() < 0.33;
