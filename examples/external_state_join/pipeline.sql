-- Looks each event's key up in a reference table.  The view can be pointed at another table at any time.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE events (key bigint);
CREATE TABLE reference_v1 (key bigint PRIMARY KEY, name text);
CREATE VIEW reference AS TABLE reference_v1;
CREATE TABLE named_events (key bigint, name text);

CREATE FUNCTION look_up(e events) RETURNS SETOF named_events LANGUAGE sql STABLE AS $$
    SELECT key, name FROM reference WHERE key = e.key
$$;

SELECT flow.create_pipeline('external_state_join');
SELECT flow.add_source('external_state_join', 'events', from_table => 'events');
SELECT flow.add_computation('external_state_join', 'join', inputs => '{events}', group_by => '{key}',
    on_message => 'look_up', outputs => '{named_events}');
SELECT flow.add_sink('external_state_join', 'named_events', to_table => 'named_events');
