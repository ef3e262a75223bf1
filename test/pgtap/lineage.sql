-- What an emitted message takes from its parents, as the next stage sees it.
\ir setup.psql
\ir sales.psql

CREATE TABLE seen (id int, v bigint, message_id text, event_time numeric, system_time numeric, late boolean, backfill boolean);
CREATE FUNCTION see(m results) RETURNS void LANGUAGE sql AS $$
    INSERT INTO seen VALUES (m.id, m.v, flow.message_id(), secs(flow.event_time()), secs(flow.system_time()),
                             flow.is_late(), flow.is_backfill())
$$;
SELECT flow.add_computation('p', 'next', inputs => '{results}', group_by => '{v}', on_message => 'see');
SAVEPOINT fixture;

CREATE FUNCTION f(ms sales[]) RETURNS SETOF results LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(1, '', 0)),
            flow.emit(ROW(2, '', 0), index => 3),
            flow.emit(ROW(3, '', 0), parents => '{4, 2, 3}'),
            flow.emit(ROW(4, '', 0), parents => '{2}', event_time => t(99)),
            flow.emit(ROW(5, '', 0), distribute => false),
            flow.event_time(4);
    RETURN NEXT (6, '', 0)::results;
END $$;
SELECT use(), sell(11, 14), run();
SELECT is(rows_of('SELECT id, event_time FROM seen'), '(1,11) (2,13) (3,12) (4,99) (6,11)',
          'event time is the least of the parents'', unless it is given');
SELECT is(rows_of('SELECT id FROM results'), '(1) (2) (3) (4) (6)', 'a row that is not distributed reaches no reader or sink');
SELECT is(rows_of('SELECT count(DISTINCT message_id), bool_or(late) FROM seen'), '(5,f)', 'each has its own id, and is on time');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS results RETURN (m.id, m.k, m.v)::results;
CREATE FUNCTION copy(m results) RETURNS results RETURN m;
SELECT flow.add_stream('p', name, 'results') FROM unnest('{mapped, logged}'::text[]) name;
SELECT use(), flow.add_computation('p', 'map', inputs => '{results}', outputs => '{mapped}', mode => 'swift', on_message => 'copy');
SELECT flow.add_computation('p', 'pass', inputs => '{mapped}', outputs => '{logged}');
SELECT flow.add_computation('p', 'next', inputs => '{logged}', group_by => '{v}', on_message => 'see');
SELECT sell(10, 10), run(100), sell(20, 20), run(200), sell(5, 5), sell(30, 30), run(300);
SELECT is(rows_of('SELECT id, event_time, system_time, late, backfill FROM seen'),
          '(5,5,300,t,f) (10,10,100,f,t) (20,20,200,f,f) (30,30,300,f,f)',
          'times, lateness and being of the backfill pass through fused and logged stages');
SELECT is(rows_of('SELECT DISTINCT late_messages FROM flow.computations'), '(1)', 'each of which counts the late message');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS void LANGUAGE sql AS $$
    SELECT flow.emit(ROW(m.id, m.k, back), event_time => m.at - back * interval '1 s'), flow.set_timer(t(50), event_time => t(40))
    FROM unnest('{0, 15}'::int[]) back
$$;
CREATE FUNCTION on_timer() RETURNS void LANGUAGE sql AS $$
    SELECT flow.emit(ROW(0, '', 0)), flow.emit(ROW(0, '', 1), event_time => t(39))
$$;
SELECT use(on_timer => 'on_timer'), run(), sell(21, 21), run(), sell(28, 28), run();
SELECT is(rows_of('SELECT event_time, late FROM seen WHERE id = 28'), '(13,t) (28,f)',
          'a row emitted before its parent''s watermark is late');
SELECT flow.advance_watermark('p', 'sales', t(60)), run();
SELECT is(rows_of('SELECT DISTINCT event_time, late FROM seen WHERE id = 0'), '(39,t) (40,f)', 'or before its timer''s event time');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS void LANGUAGE sql AS $$
    SELECT flow.emit(ROW(m.id, m.k, i)), flow.add_timer(t(1000 + m.id / 20)) FROM generate_series(1, m.v % 4) i
$$;
CREATE FUNCTION on_timer() RETURNS void RETURN flow.emit(ROW(-secs(flow.trigger_time()), '', hashtext(flow.key()::text)));
CREATE FUNCTION ids(partitions int, epoch int) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM use(on_timer => 'on_timer', partitions => partitions), flow.configure('p', jsonb_build_object('max_rows_per_epoch', epoch));
    PERFORM sell(1, 40), run(0), sell(41, 60), flow.advance_watermark('p', 'sales', t(2000)), run(0);
    ASSERT (SELECT count(*) = count(DISTINCT message_id) AND count(*) > 90 AND min(id) < 0 FROM seen), 'ids repeat';
    RAISE '%', rows_of('SELECT id, v, message_id FROM seen');
EXCEPTION WHEN raise_exception THEN
    RETURN SQLERRM;
END $$;
SELECT ids(1, 1000) AS expected \gset
SELECT is(ids(partitions, epoch), :'expected', format('ids are unique, and the same with %s partitions and epochs of %s', partitions, epoch))
FROM (VALUES (1, 1), (3, 7), (5, 1000)) v (partitions, epoch);

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS void LANGUAGE sql AS $$
    SELECT flow.emit(r, id_suffix => CASE WHEN i < 3 THEN flow.payload_hash(r) ELSE (ARRAY['0', 'a/0', 'a%2F0'])[i - 2] END)
    FROM generate_series(1, 5) i, LATERAL (SELECT m.id, i AS v) r ORDER BY i * m.v;
    SELECT flow.emit(ROW(m.id, '', 0));
$$;
SELECT use(), run(0);
SAVEPOINT started;
INSERT INTO sales VALUES (1, 'a', 1, t(1));
SELECT run(0), rows_of('SELECT v, message_id FROM seen') AS forwards \gset
SELECT is((SELECT count(DISTINCT message_id) FROM seen), 6::bigint, 'different suffixes make different ids');
ROLLBACK TO started;
INSERT INTO sales VALUES (1, 'a', -1, t(1));
SELECT run(0);
SELECT is(rows_of('SELECT v, message_id FROM seen'), :'forwards', 'which do not depend on the order of the emits');
SELECT is(flow.payload_hash((1, 'a', 2)::results), flow.payload_hash((1, 'a', 2)::results), 'equal payloads have one hash');
SELECT isnt(flow.payload_hash((1, NULL, 2)::results), flow.payload_hash((1, '', 2)::results), 'and others another');
CREATE OR REPLACE FUNCTION f(m sales) RETURNS void RETURN flow.emit(ROW(1, '', 1), id_suffix => '');
SELECT throws_like('SELECT sell(2, 2), run()', 'id_suffix must have%', 'a suffix cannot be empty');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS SETOF results LANGUAGE sql AS $$
    SELECT flow.set_timer(t(500));
    SELECT m.id, m.k, i FROM generate_series(1, m.v) i;
$$;
CREATE FUNCTION on_timer() RETURNS SETOF results LANGUAGE sql AS $$ SELECT 0, '', generate_series(1, 3) $$;
SELECT use(on_timer => 'on_timer', partitions => 2), sell(1, 100), run(), flow.advance_watermark('p', 'sales', t(500)), run();
SELECT bag_eq('SELECT computation, input, output, message_ratio FROM flow.lineage',
              $$ SELECT 'c' AS c, 'sales' AS i, 'results' AS o, avg(v)::float8 FROM sales UNION SELECT 'c', 'timers', 'results', 3 $$,
              'flow.lineage has the messages emitted for each message and timer');
SELECT ok((SELECT byte_ratio BETWEEN 1 AND 10 FROM flow.lineage WHERE input = 'sales'), 'and the bytes for each byte');

ROLLBACK TO fixture;
CREATE FUNCTION f(ms sales[]) RETURNS SETOF results LANGUAGE sql AS 'SELECT id, k, v::bigint FROM unnest(ms)';
SELECT use(), sell(20, 20), run(), sell(5, 5), sell(30, 31), run(), sell(6, 7), run();
SELECT is(rows_of('SELECT id, event_time, late FROM seen'), '(5,30,f) (6,6,t) (7,6,t) (20,20,f) (30,30,f) (31,30,f)',
          'late parents count only if there are no others');

SELECT * FROM finish();
ROLLBACK;
