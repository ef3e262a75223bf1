-- Values of any type come through backfill, capture, held messages, state and sinks unchanged.
\ir setup.psql

CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE pair AS (n int, label text);
CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
CREATE DOMAIN tags AS text[];
CREATE TABLE "Odd Table" (
    "Id" int PRIMARY KEY, "When?" timestamptz, "select" text, "a ""quoted"" name" varchar(5), "ünï" char(3),
    flag boolean, letter "char", small smallint, big bigint, single real, double float8, exact numeric(20, 5),
    day date, moment timestamp, zoned timetz, span interval, id uuid, mac macaddr, address inet, place point,
    identifier name, bits varbit, bytes bytea, doc jsonb, raw json, words tsvector, range int8range,
    numbers int[], grid float8[], texts text[], mood mood, moods mood[], pair pair, pairs pair[],
    positive positive DEFAULT 1, tags tags, compressed text, external text);
ALTER TABLE "Odd Table" ALTER external SET STORAGE EXTERNAL;
CREATE TABLE "Odd State" (LIKE "Odd Table" INCLUDING ALL);
CREATE TABLE "Odd Output" (LIKE "Odd Table");

-- Rows with values, and rows of NULLs.
CREATE PROCEDURE add(first int, with_nulls boolean) LANGUAGE sql AS $$
    INSERT INTO "Odd Table"
    SELECT i, t(i), repeat('é', i % 4 * 60), 'ab', 'x', i % 2 = 0, 'c', -i, i * 1e15, 'NaN', -0.0::float8, i / 7.0,
           '-infinity', t(i), '12:00+03', '1 mon -1 us', md5(i::text)::uuid, '08:00:2b:01:02:03', '::1/64',
           point(i, 1), 'name', B'101', '\x00ff', jsonb_build_object('i', i), '{"a":  1}', 'a b', '[1,5)',
           '[0:2]={1,NULL,3}', '{{1,2},{3,4}}', '{}', 'glad', '{sad,NULL}', (i, NULL)::pair,
           ARRAY[(i, 'x')::pair, NULL], i, '{a,b}', repeat('z', 100000), repeat(md5(i::text), 500)
    FROM generate_series(first, first + 4) i;
    INSERT INTO "Odd Table" SELECT i, t(i) FROM generate_series(first + 5, first + 6) i WHERE with_nulls;
$$;

CREATE FUNCTION "Keep It"(m "Odd Table", INOUT s "Odd State") LANGUAGE plpgsql AS $$
BEGIN
    s := m;
    PERFORM flow.set_timer(t(999));
END $$;
CREATE FUNCTION "Send It"(INOUT s "Odd State") LANGUAGE plpgsql AS $$ BEGIN PERFORM flow.emit(s); END $$;

CALL add(10, true);
SELECT flow.add_source('p', 'it''s "in"', from_table => '"Odd Table"', event_time => '"When?"',
                       out_of_orderness => '15 s');
SELECT flow.add_computation('p', 'it''s "c"', inputs => ARRAY['it''s "in"'], group_by => ARRAY['"Id"'],
                            state => '"Odd State"', on_message => '"Keep It"', on_timer => '"Send It"',
                            outputs => '{Odd Output}', in_order => true);
SELECT flow.add_sink('p', 'Odd Output', to_table => '"Odd Output"');
SET LOCAL flow.cache_size = '64kB';
SELECT run();
CALL add(20, false);
SELECT run();
CALL add(30, true);

CREATE TABLE wanted AS SELECT r::text FROM "Odd Table" r;
TRUNCATE "Odd Table";
SELECT flow.advance_watermark('p', 'it''s "in"', t(100)), run();
SELECT bag_eq('SELECT r::text FROM "Odd State" r', 'TABLE wanted', 'states have the values, though the source is gone');
SELECT flow.advance_watermark('p', 'it''s "in"', t(999)), run();
SELECT bag_eq('SELECT r::text FROM "Odd Output" r', 'TABLE wanted', 'so do the rows emitted from stored states');

SELECT lives_ok($$ ALTER DOMAIN positive ADD CHECK (VALUE < 1000) $$, 'a log does not block changes to a domain');
SELECT lives_ok($$ ALTER TYPE mood ADD VALUE 'calm' $$, 'or to an enum');

SELECT * FROM finish();
ROLLBACK;
