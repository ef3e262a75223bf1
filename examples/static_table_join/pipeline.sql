-- One branch keeps a table of names from snapshots, and the other looks events up in it.
-- Neither waits for the other, and a name stays when a later snapshot lacks its key.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE snapshots (taken_at timestamp, key bigint, name text);
CREATE TABLE names (key bigint PRIMARY KEY, normalized_name text);
CREATE TABLE events (key bigint);
CREATE TABLE named_events (key bigint, name text);

CREATE FUNCTION store_name(r snapshots, INOUT s names) LANGUAGE sql AS $$
    SELECT s.key, lower(btrim(r.name, E' \t\r\n') COLLATE "C")
$$;

CREATE FUNCTION look_up(e events) RETURNS SETOF named_events LANGUAGE sql STABLE AS $$
    SELECT key, normalized_name FROM names WHERE key = e.key
$$;

SELECT flow.create_pipeline('static_table_join');

SELECT flow.add_source('static_table_join', 'snapshots', from_table => 'snapshots',
    event_time => 'taken_at', out_of_orderness => '0', skip_if => 'name IS NULL');
SELECT flow.add_computation('static_table_join', 'loader', inputs => '{snapshots}', group_by => '{key}',
    state => 'names', on_message => 'store_name');

SELECT flow.add_source('static_table_join', 'events', from_table => 'events');
SELECT flow.add_computation('static_table_join', 'join', inputs => '{events}', group_by => '{key}',
    on_message => 'look_up', outputs => '{named_events}');
SELECT flow.add_sink('static_table_join', 'named_events', to_table => 'named_events');
