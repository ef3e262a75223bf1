-- Merges each batch's events by word, so that the stage with the state gets fewer messages.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE events (word text, count bigint);
CREATE TABLE totals (word text PRIMARY KEY, total bigint DEFAULT 0);

CREATE FUNCTION compact(batch events[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(word, sum(count)::bigint), parents => array_agg(ordinality::int))
    FROM unnest(batch) WITH ORDINALITY GROUP BY word;
END $$;

CREATE FUNCTION add_up(e events, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.total := s.total + e.count;
END $$;

SELECT flow.create_pipeline('batch_compaction');
SELECT flow.add_source('batch_compaction', 'events', from_table => 'events');
SELECT flow.add_stream('batch_compaction', 'compacted', row_type => 'events');
SELECT flow.add_computation('batch_compaction', 'compactor', mode => 'swift', inputs => '{events}',
    group_by => '{word}', on_message => 'compact', outputs => '{compacted}');
SELECT flow.add_computation('batch_compaction', 'counter', inputs => '{compacted}', group_by => '{word}',
    state => 'totals', on_message => 'add_up');
