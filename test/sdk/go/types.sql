-- Computations "typed" and "dynamic" copy each row to their state, and from there to their output.

CREATE TYPE mood AS ENUM ('sad', 'it''s fine');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE originals (
    id int PRIMARY KEY, flag boolean, small smallint, big bigint, single real, double float8,
    "it's \ 100%" text, short varchar(5), padded char(3), blob bytea, day date, wall timestamp,
    at timestamptz, amount numeric, span interval, uuid uuid, doc jsonb, mood mood, moods mood[], grid int[],
    words text[], times timestamptz[], pair pair, positive positive, during int4range, address inet);
CREATE TABLE typed_states (LIKE originals INCLUDING ALL);
CREATE TABLE typed_copies (LIKE originals);
CREATE TABLE dynamic_states (LIKE originals INCLUDING ALL);
CREATE TABLE dynamic_copies (LIKE originals);

INSERT INTO originals VALUES
    (1, true, -32768, 9223372036854775807, 0.1, 0.1::float8 + 0.2, 'é"\', 'abc', 'a', '\x00ff', '1999-12-31',
     '1969-01-01 01:02:03.000004', '294276-12-31 23:59:59.999999Z', 12345678901234567890.1234567890,
     '1 year -2 days 3.5 s', gen_random_uuid(), '{"n": 12345678901234567890.10, "s": [null]}', 'it''s fine',
     '{sad, NULL, "it''s fine"}', '{{1, 2}, {3, NULL}}', '{"", NULL, "NULL", "a,\"b"}',
     '{infinity, 2020-01-01 10:00Z}', (1, 'x y'), 1, '[1, 5)', '10.0.0.0/8'),
    (2, false, 0, 0, 'NaN', '-Infinity', '', '', '', '', 'infinity', '-infinity', 'infinity', 'NaN', '0',
     NULL, 'null', 'sad', '{}', '{}', '{}', '{}', (NULL, NULL), NULL, 'empty', '::1');
INSERT INTO originals (id, day, at) VALUES (3, NULL, NULL), (4, '4713-01-01 BC', '-infinity');

SELECT flow.create_pipeline('types'), flow.add_source('types', 'originals', from_table => 'originals');
SELECT flow.add_computation('types', name, inputs => '{originals}', group_by => '{id}', companion => true,
           state => (name || '_states')::regclass, outputs => ARRAY[name || '_copies']),
       flow.add_sink('types', name || '_copies', to_table => (name || '_copies')::regclass)
FROM unnest('{typed, dynamic}'::text[]) name;
SELECT flow.start_pipeline('types');
