\ir ../testing.sql

INSERT INTO urls
SELECT 'https://host_' || i, format('https://host_%s/item_%s', i, j)
FROM generate_series(0, 49) i, generate_series(0, 50 / (i + 1) - 1) j ORDER BY random();

SELECT flow.configure('url_downloader',
    '{"parameters": {"check_host_period": "50 ms", "download_time": "10 ms"}}');
CALL make_finite('url_downloader');
SELECT flow.start_pipeline('url_downloader');
