-- Chunks that are large enough to be compressed, with columns of every alignment, arrive as they were.
\ir setup.psql

CREATE TABLE things (flag boolean, small smallint, word text, big bigint, letter "char", id uuid, medium int,
                     long text, span interval, address macaddr, amount numeric);
CREATE TABLE copies (LIKE things);
CREATE TABLE counts (word text PRIMARY KEY, n int DEFAULT 0);
CREATE FUNCTION count_word(m things, INOUT s counts) LANGUAGE plpgsql AS 'BEGIN s.n := s.n + 1; END';

-- The words have from 0 to 11 bytes, and many differ in only one.
CREATE FUNCTION add_things() RETURNS void LANGUAGE sql AS $$
    INSERT INTO things
    SELECT i % 2 = 0, nullif(-i % 7, 0), left(overlay('aaaaaaaaaaa' PLACING 'b' FROM i % 11 + 1), i % 12), -i * 1e10,
           nullif(chr(97 + i % 5), 'a')::"char", md5((i % 3)::text)::uuid, -i, repeat('x', i % 3 * 200),
           i * interval '1 s', '08:00:2b:01:02:03', i / 8.0
    FROM generate_series(1, 3000) i
$$;

SELECT flow.add_source('p', 'things', from_table => 'things'), flow.add_sink('p', 'things', to_table => 'copies'),
       flow.add_computation('p', 'c', '{things}', '{word}', state => 'counts', on_message => 'count_word');
SELECT add_things(), run(), add_things(), run();
SELECT bag_eq('TABLE copies', 'TABLE things', 'from a backfill and from a producer');
SELECT bag_eq('TABLE counts', 'SELECT word, count(*)::int FROM things GROUP BY word', 'short keys are told apart');

SELECT * FROM finish();
ROLLBACK;
