-- Sessions of clicks: a user's session ends after 30 minutes of silence.
-- psql -v key_type=bigint -f pipeline.sql

CREATE EXTENSION flow;

CREATE TABLE clicks (user_id :key_type, url text, at timestamptz);
CREATE TABLE open_sessions (
    user_id :key_type PRIMARY KEY, started timestamptz, ended timestamptz, clicks int DEFAULT 0);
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
SELECT flow.add_computation('p', 'sessionize', inputs => '{clicks}', group_by => '{user_id}',
    in_order => true, state => 'open_sessions', outputs => '{sessions}',
    on_message => 'on_click', on_timer => 'on_silence');
SELECT flow.add_sink('p', 'sessions', to_table => 'sessions');
