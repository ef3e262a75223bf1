-- A log that is sliced for many partitions delivers just what a whole one does.
--
-- Pipelines "p" and "whole" are the same, but that the second has one partition everywhere.
\ir setup.psql

SELECT setseed(0.25), flow.create_pipeline('whole');
CREATE TABLE events (id serial, k text, other int, at timestamptz);
CREATE TYPE sight AS (id int, k text, other int, message_id text, watermark timestamptz, late boolean);
CREATE TABLE seen (pipeline text, computation text, n serial, LIKE sight);

CREATE FUNCTION add_events(count int) RETURNS void LANGUAGE sql AS $$
    INSERT INTO events (k, other, at)
    SELECT CASE WHEN random() < 0.99 THEN 'k' || (random() * 200)::int END, random() * 50,
           t((SELECT count(*) FROM events) + i - (random() ^ 8 * 20000)::int)
    FROM generate_series(1, count) i
$$;
CREATE FUNCTION see(m events) RETURNS void LANGUAGE sql AS $$
    INSERT INTO seen (pipeline, computation, id, k, other, message_id, watermark, late)
    VALUES (flow.parameters() ->> 'pipeline', flow.parameters() ->> 'name', m.id, flow.key(), m.other,
            flow.message_id(), flow.watermark(), flow.is_late())
$$;

CREATE FUNCTION add_sources(event_time text DEFAULT 'at', skip_if text DEFAULT NULL) RETURNS void
LANGUAGE sql AS $$
    SELECT flow.add_source(p, 'events', from_table => 'events', event_time => event_time,
                           out_of_orderness => '10 s', skip_if => skip_if)
    FROM unnest('{p, whole}'::text[]) p
$$;
CREATE FUNCTION add_readers(name text, key text[], partitions int, in_order boolean DEFAULT false,
                            input text DEFAULT 'events')
RETURNS void LANGUAGE sql AS $$
    SELECT flow.add_computation(p, name, inputs => ARRAY[input], group_by => key, on_message => 'see',
                                partitions => CASE p WHEN 'p' THEN partitions ELSE 1 END, in_order => in_order,
                                parameters => jsonb_build_object('pipeline', p, 'name', name))
    FROM unnest('{p, whole}'::text[]) p
$$;
CREATE FUNCTION run_both() RETURNS void LANGUAGE sql AS $$
    SELECT flow.run_pipeline('p'), flow.run_pipeline('whole')
$$;

CREATE VIEW sights AS
SELECT pipeline, computation, k, row_number() OVER (PARTITION BY pipeline, computation, k ORDER BY n),
       id, other, message_id, watermark, late
FROM seen;
CREATE FUNCTION both_agree(name text, columns text DEFAULT 'watermark, late') RETURNS SETOF text
LANGUAGE sql AS $$
    SELECT bag_eq(query || '''p''', query || '''whole''', name)
    FROM format('SELECT computation, k, row_number, id, other, message_id, %s FROM sights WHERE pipeline = ',
                columns) query
    UNION ALL
    SELECT cmp_ok((SELECT count(*) FROM seen), '>', 5000::bigint, 'on many messages')
$$;
CREATE FUNCTION in_log(what text, stream text DEFAULT 'events') RETURNS text
    RETURN (SELECT rows_of(format('SELECT %s FROM %s', what, flow.log_name(t.id)))
            FROM flow.part t JOIN flow.pipeline p ON p.id = t.pipeline WHERE (p.name, t.name) = ('p', stream));
SAVEPOINT fixture;

SELECT add_sources(), add_readers('by_k', '{k}', 7), add_readers('by_other', '{other}', 3),
       add_readers('ordered', '{k}', 4, in_order => true);
SELECT add_events(4000), run_both(), add_events(9500);
SELECT flow.close_inbox(id) FROM flow.log;
SELECT is(in_log('array_agg(cardinality("#slices") ORDER BY "#rows") FILTER (WHERE "#slices" IS NOT NULL)'),
          '("{2,7,7}")', 'a backfill and a producer slice their chunks, as far as their sizes allow');
SELECT is(rows_of('SELECT DISTINCT backlog FROM flow.sources'), '(9500)', 'slices do not count twice');
SELECT run_both();
SELECT both_agree('readers by that key and by another see the same, in the same order');
SELECT add_events(1), run_both();
SELECT is(in_log('count(*) FILTER (WHERE "#offsets" IS NOT NULL) = coalesce(sum(cardinality("#slices")), 0)'),
          '(t)', 'slices are trimmed with their chunks');

ROLLBACK TO fixture;
SELECT add_sources($$at + interval '1 s'$$, 'other = 7'), add_readers('c', '{k, other}', 5);
SELECT add_events(3000), run_both(), add_events(3000), run_both();
SELECT both_agree('with two key columns, an expression for event time, and skip_if');

ROLLBACK TO fixture;
SET LOCAL flow.max_rows_per_epoch = 700;
SELECT add_sources(), add_readers('c', '{k}', 8), run_both(), add_events(4500);
SELECT flow.close_inbox(id) FROM flow.log;
SELECT add_readers('c', '{k}', 3), run_both();
SELECT both_agree('with fewer partitions than the backlog has slices');
SELECT add_events(3000);
SELECT flow.close_inbox(id) FROM flow.log;
SELECT add_readers('c', '{other}', 3), run_both();
SELECT both_agree('with a new key');

ROLLBACK TO fixture;
SELECT add_sources(), add_readers('c', '{k}', 4), run_both(), add_events(3000);
SELECT flow.close_inbox(id) FROM flow.log;
ALTER TABLE events DROP k, ADD k text DEFAULT 'same';
SELECT run_both();
SELECT both_agree('when the key''s column has been replaced');

ROLLBACK TO fixture;
SELECT add_sources(), flow.add_stream(p, 'copies', 'events'),
       flow.add_computation(p, 'copy', inputs => '{events}', outputs => '{copies}')
FROM unnest('{p, whole}'::text[]) p;
SELECT add_readers('c', '{k}', 6, input => 'copies'), add_events(6000), run_both();
SELECT is(in_log('count("#offsets")', 'copies'), '(6)', 'a computation slices its stream');
SELECT both_agree('whose reader sees the same', 'late');

ROLLBACK TO fixture;
SELECT add_sources(), add_readers('c', '{upper(k)}', 4), add_events(3000), run_both();
SELECT is(in_log('count("#offsets")'), '(0)', 'a key that is an expression gets no slices');

ROLLBACK TO fixture;
CREATE TYPE parity AS ENUM ('even', 'odd');
ALTER TABLE events ADD parity parity DEFAULT 'odd';
SELECT add_sources(), add_readers('c', '{parity}', 4), add_events(3000), run_both();
SELECT is(in_log('count("#offsets")'), '(0)', 'nor does an enum, whose labels can be renamed');

SELECT * FROM finish();
ROLLBACK;
