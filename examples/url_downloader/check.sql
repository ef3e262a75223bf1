CALL flow.wait('url_downloader', 'completed');

SELECT same_rows('TABLE processed_urls', $$
    SELECT host, url, 'length: ' || length(url) || ', digits: ' || length(regexp_replace(url, '\D', '', 'g'))
    FROM urls $$);
SELECT same_rows('SELECT count(*) FROM hosts', 'SELECT 0');
