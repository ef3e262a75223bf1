-- Sends each event through four stages, each with another key, and counts it after every one.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE raw_events (data jsonb);
CREATE TYPE event AS (key_a bigint, key_b bigint, key_c bigint, key_d bigint, value text);
CREATE TABLE counts (value text PRIMARY KEY, count int DEFAULT 0);

CREATE FUNCTION parse_event(r raw_events) RETURNS event LANGUAGE sql
    RETURN jsonb_populate_record(NULL::event, r.data);

CREATE FUNCTION count_event(e event, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.count := s.count + 1;
END $$;

SELECT flow.create_pipeline('shuffle');
SELECT flow.add_stream('shuffle', name, row_type => 'event')
FROM unnest('{event_a, event_b, event_c, event_d}'::text[]) name;

SELECT flow.add_source('shuffle', 'reader', from_table => 'raw_events', mode => 'swift',
    on_message => 'parse_event', outputs => '{event}');

-- With no handler, these pass their messages on.
SELECT flow.add_computation('shuffle', 'shuffle_a', mode => 'swift',
    inputs => '{event}', group_by => '{key_a}', partitions => 1, outputs => '{event_a}');
SELECT flow.add_computation('shuffle', 'shuffle_b', mode => 'swift',
    inputs => '{event_a}', group_by => '{key_b}', partitions => 2, outputs => '{event_b}');
SELECT flow.add_computation('shuffle', 'shuffle_c', mode => 'swift',
    inputs => '{event_b}', group_by => '{key_c}', partitions => 3, outputs => '{event_c}');
SELECT flow.add_computation('shuffle', 'shuffle_d', mode => 'swift',
    inputs => '{event_c}', group_by => '{key_d}', partitions => 4, outputs => '{event_d}');

SELECT flow.add_computation('shuffle', 'reducer', inputs => '{event_a, event_b, event_c, event_d}',
    group_by => '{value}', partitions => 5, state => 'counts', on_message => 'count_event');
