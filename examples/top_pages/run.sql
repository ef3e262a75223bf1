\ir ../testing.sql

SELECT flow.start_pipeline('top_pages');

INSERT INTO views
SELECT '/page/' || floor(60 * random() ^ 3), timestamptz '2025-01-01Z' + (i + random() * 9) * interval '1 s'
FROM generate_series(1, 7000) i;

SELECT flow.advance_watermark('top_pages', 'views', '2025-01-02Z');
