-- Counts the words of the lines that are inserted.  Companions run "reader" and "counter".

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE lines (text text);
CREATE TYPE words AS (word text);
CREATE TABLE word_counts (word text PRIMARY KEY, count bigint DEFAULT 0);

SELECT flow.create_pipeline('word_count');
SELECT flow.add_source('word_count', 'reader', from_table => 'lines', mode => 'swift',
    companion => true, parameters => '{"min_word_length": 4}', outputs => '{words}');
SELECT flow.add_computation('word_count', 'counter', inputs => '{words}', group_by => '{word}',
    partitions => 5, state => 'word_counts', companion => true);
