-- Rows of as many columns as PostgreSQL allows come through, and their columns can change.
\ir setup.psql

-- The last column is the event time.
CREATE FUNCTION columns(count int) RETURNS text
    RETURN (SELECT string_agg(format('c%s %s', i, CASE WHEN i % 400 = 0 THEN 'int[]' WHEN i % 200 = 0 THEN 'text' ELSE 'smallint' END), ', ')
            FROM generate_series(2, count - 1) i);
CREATE FUNCTION add(first int, last int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('INSERT INTO wide SELECT %s FROM generate_series($1, $2) i', (
        SELECT string_agg(CASE atttypid::regtype::text WHEN 'integer' THEN 'i' WHEN 'integer[]' THEN 'ARRAY[i]'
                               WHEN 'text' THEN 'md5(i::text)' WHEN 'smallint' THEN format('nullif(i * %s %% 999, 1)', attnum)
                               ELSE 't(i)' END, ', ' ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = 'wide'::regclass AND attnum > 0 AND NOT attisdropped)) USING first, last;
END $$;
CREATE FUNCTION define(count int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TABLE wide (id int PRIMARY KEY, %s, at timestamptz)', columns(count));
    CREATE TABLE states (LIKE wide INCLUDING INDEXES);
    CREATE TABLE copies (LIKE wide);
    PERFORM flow.add_source('p', 'wide', from_table => 'wide', event_time => 'at', out_of_orderness => '0'),
            flow.add_stream('p', 'middle', 'wide'), flow.add_stream('p', 'out', 'wide'),
            flow.add_computation('p', 'first', '{wide}', '{id}', '{middle}', partitions => 3),
            flow.add_computation('p', 'second', '{middle}', '{id}', '{out}'), flow.add_sink('p', 'out', 'copies');
END $$;
SAVEPOINT fixture;

SELECT define(1600);
CREATE FUNCTION keep(m wide, INOUT s states) LANGUAGE plpgsql AS $$ BEGIN s := m; END $$;
SELECT flow.add_computation('p', 'keep', '{wide}', '{id}', state => 'states', on_message => 'keep', in_order => true);
SELECT add(1, 700), run(), add(701, 1400), flow.advance_watermark('p', 'wide', t(2000)), run();
SELECT bag_eq('SELECT c::text FROM copies c', 'SELECT w::text FROM wide w', '1,600 columns go through logs to a sink');
SELECT bag_eq('SELECT s::text FROM states s', 'SELECT w::text FROM wide w', 'and to a state');
SELECT flow.drop_pipeline('p');
SELECT is_empty($$ SELECT typname FROM pg_type WHERE typnamespace = 'flow'::regnamespace AND typname ~ '_\d' $$,
                'nothing is left of their logs');

ROLLBACK TO fixture;
SELECT define(500), run(), add(1, 5);
ALTER TABLE copies ADD new smallint, DROP c450, DROP c400;
ALTER TABLE wide ADD new smallint DEFAULT 7, DROP c450, DROP c400;
ALTER TABLE copies RENAME c460 TO renamed;
ALTER TABLE wide RENAME c460 TO renamed;
SELECT add(6, 10), run();
SELECT bag_eq('SELECT c::text FROM copies c', 'SELECT w::text FROM wide w',
              'late columns can be added, dropped and renamed with a backlog');

ROLLBACK TO fixture;
CREATE TABLE clash ("#rows" int);
SELECT throws_like($$ SELECT flow.add_source('p', 'clash', from_table => 'clash') $$, '%"#rows" has a name that flow keeps%',
                   'a name of flow''s own is refused');

SELECT * FROM finish();
ROLLBACK;
