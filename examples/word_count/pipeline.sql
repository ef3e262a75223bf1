-- Counts the words of the lines that are inserted.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE lines (text text);
CREATE TYPE words AS (word text);
CREATE TABLE word_counts (word text PRIMARY KEY, count bigint DEFAULT 0);

CREATE FUNCTION split_line(l lines) RETURNS SETOF words LANGUAGE sql AS $$
    SELECT word FROM regexp_split_to_table(l.text, '[ \t\r\n]+') word
    WHERE word <> '' AND octet_length(word) >= (flow.parameters() -> 'min_word_length')::int
$$;

CREATE FUNCTION count_word(w words, INOUT s word_counts) LANGUAGE plpgsql AS $$
BEGIN
    s.count := s.count + 1;
END $$;

SELECT flow.create_pipeline('word_count');
SELECT flow.add_source('word_count', 'reader', from_table => 'lines', mode => 'swift',
    on_message => 'split_line', parameters => '{"min_word_length": 4}', outputs => '{words}');
SELECT flow.add_computation('word_count', 'counter', inputs => '{words}', group_by => '{word}',
    partitions => 5, state => 'word_counts', on_message => 'count_word');
