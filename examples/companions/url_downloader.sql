-- Downloads each host's URLs one after another, with a pause between them.  Companions run "downloader".
-- The whole queue is in the state, so a restart may fetch a URL again, but records it once.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE urls (host text, url text);
CREATE TABLE hosts (host text PRIMARY KEY, pending text[] DEFAULT '{}');
-- The HTTP status, and the body's bytes.  Both are NULL where no answer came.
CREATE TABLE processed_urls (host text, url text, status int, size bigint);

SELECT flow.create_pipeline('url_downloader', parameters => '{"pause_seconds": 1, "timeout_seconds": 10}');
SELECT flow.add_source('url_downloader', 'urls', from_table => 'urls');
SELECT flow.add_computation('url_downloader', 'downloader', inputs => '{urls}', group_by => '{host}',
    state => 'hosts', timers => 'real_time', companion => true, outputs => '{processed_urls}');
SELECT flow.add_sink('url_downloader', 'processed_urls', to_table => 'processed_urls');
