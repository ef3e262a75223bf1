\ir ../testing.sql

-- Of every 50 events, one is a person, three are auctions and the rest are bids.  Each is up to 3 s behind, and
-- refers to people and auctions of about its own time.
CREATE TABLE generated AS
SELECT i, i % 50 AS kind, i / 50 AS turn, timestamptz '2025-01-01Z' + (i * 20 - floor(random() * 3000)) * interval '1 ms' AS at,
       floor(12 * random() ^ 2)::int - 2 AS back
FROM generate_series(0, 5999) i;

SELECT flow.start_pipeline('nexmark');

SELECT format($$
    INSERT INTO auction SELECT turn * 3 + kind, turn - back, 10 + floor(random() * 3), at
    FROM generated WHERE kind BETWEEN 1 AND 3 AND i / 1000 = %1$s ORDER BY i;
    INSERT INTO person SELECT turn, 'name ' || turn, 'city ' || back, ('{OR, ID, CA, WA, NV}'::text[])[turn %% 5 + 1], at
    FROM generated WHERE kind = 0 AND i / 1000 = %1$s ORDER BY i;
    INSERT INTO bid SELECT turn * 3 - back, turn - floor(40 * random() ^ 4), 1 + floor(random() * 300), at
    FROM generated WHERE kind > 3 AND i / 1000 = %1$s ORDER BY i $$, part)
FROM generate_series(0, 5) part \gexec

SELECT flow.advance_watermark('nexmark', name, '2025-01-02Z') FROM unnest('{person, auction, bid}'::text[]) name;
