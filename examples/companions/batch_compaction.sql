-- Merges each batch's events by word, so that the stage with the state gets fewer messages.
-- Companions run "compactor" and "counter".

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE events (word text, count bigint);
CREATE TABLE totals (word text PRIMARY KEY, total bigint DEFAULT 0);

SELECT flow.create_pipeline('batch_compaction');
SELECT flow.add_source('batch_compaction', 'events', from_table => 'events');
SELECT flow.add_stream('batch_compaction', 'compacted', row_type => 'events');
SELECT flow.add_computation('batch_compaction', 'compactor', mode => 'swift', inputs => '{events}',
    group_by => '{word}', companion => true, outputs => '{compacted}');
SELECT flow.add_computation('batch_compaction', 'counter', inputs => '{compacted}', group_by => '{word}',
    state => 'totals', companion => true);
