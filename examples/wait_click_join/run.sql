\ir ../testing.sql

-- Four hits in five are shown, and one in four is clicked, shown or not.
CREATE TABLE script AS
SELECT i::text AS hit_id, to_timestamp(1714215000 + floor(random() * 500)) AS hit_time,
       'payload_' || i AS hit_payload, random() < 0.8 AS shown,
       CASE WHEN random() < 0.25 THEN floor(random() * 10) * interval '1 s' END AS click_after,
       floor(random() * 10) * interval '1 s' AS hit_delay,
       floor(random() * 10) * interval '1 s' AS action_delay
FROM generate_series(0, 1999) i;

SELECT flow.start_pipeline('wait_click_join');

-- A backfill would put the rows in order, so they come live: up to 9 s out of order,
-- in a transaction for each 5 s.
DO $$
DECLARE
    now timestamptz;
BEGIN
    FOR now IN SELECT to_timestamp(1714215000 + s) FROM generate_series(0, 520, 5) s LOOP
        INSERT INTO hits
        SELECT hit_id, hit_time, hit_payload FROM script
        WHERE hit_time + hit_delay - now BETWEEN '0 s' AND '4 s';

        INSERT INTO actions
        SELECT hit_id, hit_time, is_click, at
        FROM script, LATERAL (SELECT false, hit_time WHERE shown
                              UNION ALL SELECT true, hit_time + click_after) a (is_click, at)
        WHERE at + action_delay - now BETWEEN '0 s' AND '4 s';
        COMMIT;
    END LOOP;
END $$;

SELECT flow.advance_watermark('wait_click_join', source, to_timestamp(1714215600))
FROM unnest('{hits, actions}'::text[]) source;
