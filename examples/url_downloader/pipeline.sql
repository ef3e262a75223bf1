-- Downloads each host's URLs one after another, and collects the results periodically.
-- The whole queue is in the state, so a restart loses and repeats nothing.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE urls (host text, url text);
CREATE TABLE hosts (host text PRIMARY KEY, pending text[] DEFAULT '{}', download_began timestamptz);
CREATE TABLE processed_urls (host text, url text, data text);

-- Stands for the network: what a download gives, and how long it takes.
CREATE FUNCTION simulated_fetch(url text, OUT data text, OUT takes interval) LANGUAGE sql AS $$
    SELECT format('length: %s, digits: %s', length(url), regexp_count(url, '[0-9]')),
           (flow.parameters() ->> 'download_time')::interval * (0.5 + (hashtext(url) & 1023) / 1024.0)
$$;

-- Each host has its own phase in the period, which spreads the work.
CREATE FUNCTION next_check(host text) RETURNS timestamptz LANGUAGE sql AS $$
    SELECT date_bin(period, clock_timestamp(), 'epoch'::timestamptz + period * (hashtext(host) & 1023) / 1024)
           + period
    FROM CAST(flow.parameters() ->> 'check_host_period' AS interval) period
$$;

CREATE FUNCTION enqueue(batch urls[], INOUT s hosts) LANGUAGE plpgsql AS $$
BEGIN
    IF s.pending = '{}' THEN
        s.download_began := clock_timestamp();
        PERFORM flow.add_timer(next_check(s.host));
    END IF;
    s.pending := s.pending || ARRAY(SELECT url FROM unnest(batch));
END $$;

CREATE FUNCTION check_host(INOUT s hosts) LANGUAGE plpgsql AS $$
DECLARE
    download record;
BEGIN
    WHILE s.pending <> '{}' LOOP
        download := simulated_fetch(s.pending[1]);
        IF s.download_began + download.takes > clock_timestamp() THEN
            PERFORM flow.add_timer(next_check(s.host));
            RETURN;
        END IF;
        PERFORM flow.emit(ROW(s.host, s.pending[1], download.data));
        s.pending := s.pending[2:];
        s.download_began := s.download_began + download.takes;
    END LOOP;
    s := NULL;
END $$;

SELECT flow.create_pipeline('url_downloader',
    parameters => '{"check_host_period": "5 s", "download_time": "1 s"}');
SELECT flow.add_source('url_downloader', 'urls', from_table => 'urls');
SELECT flow.add_computation('url_downloader', 'downloader', inputs => '{urls}', group_by => '{host}',
    state => 'hosts', on_message => 'enqueue', on_timer => 'check_host', timers => 'real_time',
    outputs => '{processed_urls}');
SELECT flow.add_sink('url_downloader', 'processed_urls', to_table => 'processed_urls');
