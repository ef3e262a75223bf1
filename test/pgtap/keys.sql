-- Keys of any type and shape group as SQL does, across partitions and runs.
\ir setup.psql

CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
CREATE DOMAIN code AS varchar(5);
CREATE TABLE items (i int);

-- Counts by "keys" into a state table with those key columns, and compares with GROUP BY.
CREATE FUNCTION groups_by(columns text[], keys text[], description text) RETURNS text LANGUAGE plpgsql AS $body$
DECLARE
    names text := (SELECT string_agg(split_part(c, ' ', 1), ', ') FROM unnest(columns) c);
    casts text := (SELECT string_agg(format('(%s)::%s', k, split_part(c, ' ', 2)), ', ') FROM unnest(columns, keys) u (c, k));
BEGIN
    PERFORM flow.drop_pipeline('p'), flow.create_pipeline('p');
    DROP TABLE IF EXISTS counts CASCADE;
    TRUNCATE items;
    EXECUTE format('CREATE TABLE counts (n int DEFAULT 0, %s, PRIMARY KEY (%s))', array_to_string(columns, ', '), names);
    CREATE FUNCTION count_item(m items, INOUT s counts) LANGUAGE plpgsql AS $$ BEGIN s.n := s.n + 1; END $$;
    PERFORM flow.add_source('p', 'items', from_table => 'items');
    PERFORM flow.add_computation('p', 'c', inputs => '{items}', group_by => keys, state => 'counts',
                                 on_message => 'count_item', partitions => 3);

    -- A small table is read whole, and with little memory each key is looked up.
    FOR round IN 1..3 LOOP
        PERFORM set_config('flow.cache_size', CASE round WHEN 3 THEN '64kB' ELSE '64MB' END, true);
        INSERT INTO items SELECT generate_series(round, 100 * round);
        PERFORM run();
    END LOOP;
    RETURN bag_eq('TABLE counts', format('SELECT count(*), %s FROM items GROUP BY %1$s', casts), description);
END $body$;
SET LOCAL client_min_messages = warning;

SELECT groups_by(ARRAY['k ' || type], ARRAY[expression], type || ' keys from ' || expression)
FROM (VALUES ('int', 'i'),
             ('smallint', '-(i % 50)'),
             ('bigint', 'i % 50'),
             ('int', 'i / 7.0'),
             ('boolean', 'i % 2 = 0'),
             ('text', 'repeat(''é'', i % 90)'),
             ('text', 'repeat(''long'', 1000) || i % 9'),
             ('text', 'i % 50'),
             ('char(5)', 'i % 9 || repeat('' '', i % 2)'),
             ('code', '(i % 50)::text'),
             ('bytea', 'int4send(i % 50)'),
             ('numeric', 'round(i % 10, i % 3)'),
             ('numeric(5,1)', 'i / 70.0'),
             ('float8', 'i % 2 * (i % 3 - 1)::float8'),
             ('uuid', 'md5((i % 50)::text)::uuid'),
             ('mood', '(enum_range(NULL::mood))[i % 3 + 1]'),
             ('date', 't(i * 10000)'),
             ('timestamptz', 'date_trunc(''minute'', t(i))'),
             ('interval', 'CASE i % 2 WHEN 0 THEN interval ''1 day'' ELSE ''24 hours'' END * (i % 5)'),
             ('jsonb', 'jsonb_build_array(i % 9)'),
             ('int[]', 'ARRAY[i % 3, i % 4]')) v (type, expression);
SELECT groups_by('{z text, a int, m numeric}', ARRAY['chr(97 + i % 5)', 'i % 7', 'i % 2'], 'composite keys');

SELECT flow.remove('p', 'c');
CREATE TABLE total (n bigint DEFAULT 0);
CREATE FUNCTION add_up(m items, INOUT s total) LANGUAGE plpgsql AS $$ BEGIN s.n := s.n + m.i; END $$;
SELECT flow.add_computation('p', 'sum', inputs => '{items}', state => 'total', on_message => 'add_up');
SELECT flow.reset_pipeline('p', true), run();
INSERT INTO items VALUES (5), (6);
SELECT run();
SELECT results_eq('TABLE total', 'SELECT sum(i) FROM items', 'with no group_by the state is one row');

CREATE FUNCTION note_item(m items) RETURNS void RETURN note(m.i::text);
SELECT flow.add_computation('p', 'spread', inputs => '{items}', on_message => 'note_item', partitions => 3);
SELECT flow.reset_pipeline('p', true), run();
SELECT bag_eq('SELECT note::int FROM notes', 'TABLE items', 'with no key and no state, each message goes to one partition');

SELECT * FROM finish();
ROLLBACK;
