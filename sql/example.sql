-- The session pipeline of the README, in workers.
SET client_min_messages = warning;
DROP EXTENSION IF EXISTS flow;
SET TimeZone = UTC;
SET DateStyle = ISO;

CREATE EXTENSION flow;

CREATE TABLE clicks (user_id bigint, url text, at timestamptz);
CREATE TABLE open_sessions (user_id bigint PRIMARY KEY, started timestamptz, ended timestamptz, clicks int DEFAULT 0);
CREATE TABLE sessions (LIKE open_sessions);

CREATE FUNCTION on_click(c clicks, INOUT s open_sessions) LANGUAGE plpgsql AS $$
BEGIN
    s.started := coalesce(s.started, c.at);
    s.ended := c.at;
    s.clicks := s.clicks + 1;
    PERFORM flow.set_timer(c.at + interval '30 min');
END $$;

CREATE FUNCTION on_silence(INOUT s open_sessions) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(s);
    s := NULL;
END $$;

SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at',
    out_of_orderness => '5 s', idle_timeout => '1 min');
SELECT flow.add_computation('p', 'sessionize', inputs => '{clicks}', group_by => '{user_id}', in_order => true,
    state => 'open_sessions', on_message => 'on_click', on_timer => 'on_silence', outputs => '{sessions}');
SELECT flow.add_sink('p', 'sessions', to_table => 'sessions');
SELECT flow.start_pipeline('p');

INSERT INTO clicks VALUES
    (1, '/b', '2020-01-01 10:20'), (1, '/a', '2020-01-01 10:00'), (2, '/a', '2020-01-01 10:05'),
    (1, '/c', '2020-01-01 10:50'), (2, '/b', '2020-01-01 11:00');
CALL flow.wait('p');
SELECT * FROM sessions ORDER BY user_id, started;
SELECT * FROM open_sessions ORDER BY user_id;

SELECT flow.advance_watermark('p', 'clicks', '2020-01-02');
CALL flow.wait('p');
SELECT * FROM sessions ORDER BY user_id, started;
SELECT * FROM open_sessions;

SELECT flow.drop_pipeline('p');
DROP FUNCTION on_click, on_silence;
DROP TABLE clicks, open_sessions, sessions;
