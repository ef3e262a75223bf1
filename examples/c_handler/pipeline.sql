-- The session pipeline with handlers in C.  With flow installed:
--
--   make && sudo make install
--   psql -f pipeline.sql -c "SELECT flow.start_pipeline('p')"

CREATE EXTENSION IF NOT EXISTS flow_sessions CASCADE;

CREATE TABLE IF NOT EXISTS clicks (user_id bigint, url text, at timestamptz);
CREATE TABLE IF NOT EXISTS open_sessions (
    user_id bigint PRIMARY KEY, started timestamptz, ended timestamptz, clicks int DEFAULT 0);
CREATE TABLE IF NOT EXISTS sessions (LIKE open_sessions);

SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at',
    out_of_orderness => '5 s', idle_timeout => '1 min');
SELECT flow.add_computation('p', 'sessionize', inputs => '{clicks}', group_by => '{user_id}',
    in_order => true, state => 'open_sessions', outputs => '{sessions}',
    on_message => 'sessions_on_click', on_timer => 'sessions_on_silence');
SELECT flow.add_sink('p', 'sessions', to_table => 'sessions');
