-- The figures of the views, flow.peek(), and users' names in flow.graph() and flow.metrics().
\ir setup.psql
\ir sales.psql

CREATE FUNCTION f(m sales, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.emit(ROW(m.id, m.k, m.v));
END $$;
SELECT use(state => 'totals');
CREATE FUNCTION peeked(stream text DEFAULT 'sales', messages int DEFAULT 20) RETURNS int[]
    RETURN ARRAY(SELECT (m ->> 'id')::int FROM flow.peek('p', stream, messages) m);
CREATE FUNCTION ids(first int, last int) RETURNS int[] RETURN ARRAY(SELECT generate_series(first, last));
SAVEPOINT fixture;

SELECT is(peeked(), '{}', 'peek has nothing before the first start');
SELECT sell(1, 3), run();
SELECT bag_eq($$SELECT flow.peek('p', 'sales')$$, 'SELECT to_jsonb(s) FROM sales s',
              'it has the rows of a log that was trimmed');
SELECT count(sell(i, i + 1)::text || run()) FROM generate_series(4, 60, 2) i;
SELECT is(peeked(), ids(42, 61), 'the last 20 of many transactions, in order');
SELECT is(peeked(messages => 3), ids(59, 61), 'or as many as are asked for');
SELECT cmp_ok(cardinality(peeked(messages => 1000)), '<', 25, 'and few more are kept');
SELECT is((SELECT backlog FROM flow.pipelines), 0::bigint, 'those are no backlog');
ALTER TABLE sales ADD note serial;
SELECT is((SELECT m ? 'note' FROM flow.peek('p', 'sales', 1) m), false, 'a newer column is left out');
SELECT throws_like($$SELECT peeked('results')$$, '%is not stored', 'a stream with only sinks is refused');
SELECT throws_like($$SELECT peeked('sails')$$, '%has no stream "sails"', 'so is an unknown one');
SELECT throws_like($$SELECT peeked(messages => NULL)$$, 'messages cannot be NULL', 'and a bad count');
ROLLBACK TO fixture;

SELECT use(state => 'totals', partitions => 4), flow.add_stream('p', 'again', row_type => 'results'),
       flow.add_computation('p', 'd', inputs => '{results}', group_by => '{k}', outputs => '{again}'),
       flow.add_sink('p', 'again', to_table => 'results');
SELECT sell(1, 6000, keys => 1009), run();
SELECT is(peeked(), ids(5981, 6000), 'peek puts the slices of a chunk in order');
SELECT ok(cardinality(peeked('results')) = 20 AND peeked('results') <@ ids(1, 6000), 'and reads a stream''s log');
SELECT is_empty('TABLE flow.hot_keys', 'keys that are spread evenly are not hot');
ROLLBACK TO fixture;

SELECT flow.add_window('p', 'hourly', 'results', aggregates => 'count(*)', size => '1 hour');
SET client_min_messages = error;
SELECT sell(100, 100), run();
CREATE VIEW explained AS SELECT string_agg(line, ' ') AS tree FROM flow.explain('p') line;
SELECT alike(tree, '%window closes then%computation "c" and source "sales"%advance_watermark%',
             'explain follows a watermark to its source') FROM explained;
SELECT sell(1, 1), run();
SELECT unalike(tree, '%dead letters%', 'a late row that its window takes is no trouble') FROM explained;
SELECT sell(4000, 4000), run(), sell(2, 2), run();
SELECT alike(tree, '%1 message of "results" came late%allowed_lateness%Then delete them.%', 'one that it refuses is')
FROM explained;
ROLLBACK TO fixture;

CREATE TABLE accounts (id int PRIMARY KEY, balance int);
CREATE TABLE copy (LIKE accounts INCLUDING ALL);
SELECT flow.add_source('p', 'accounts', from_table => 'accounts', changes => true),
       flow.add_sink('p', 'accounts', to_table => 'copy', mode => 'upsert'), run();
INSERT INTO accounts VALUES (1, 5);
UPDATE accounts SET balance = 6;
SELECT run();
SELECT is(ARRAY(SELECT concat_ws(' ', m ->> 'balance', m ->> '#change') FROM flow.peek('p', 'accounts') m),
          '{5, 5 old, 6 new}', 'peek marks the rows of a change');
ROLLBACK TO fixture;

INSERT INTO sales SELECT i, CASE WHEN i % 2 = 0 THEN 'half' WHEN i % 10 = 1 THEN 'tenth' ELSE i::text END, 0, t(i)
FROM generate_series(1, 1500) i;
SELECT run();
SELECT results_eq($$SELECT key ->> 'k', round(share, 1) FROM flow.hot_keys ORDER BY share DESC$$,
                  $$VALUES ('half', 0.5), ('tenth', 0.1)$$, 'hot keys have their shares');

SELECT ok(rate_in <= 1500 / 5 AND rate_in > 0 AND abs(rate_out - rate_in) < 1, 'a burst shows in the rates')
FROM flow.computations;
SELECT ok(least(read_time, process_time, write_time) > '0' AND epochs > 0, 'epochs have their times')
FROM flow.computations;
SELECT is((cache_lookups, cache_hit_rate), (1500::bigint, 1.0), 'no key of an empty table is looked for')
FROM flow.computations;
SELECT is(disk_bytes, pg_total_relation_size('totals'), 'the state has its size') FROM flow.computations;
SELECT is(flow.rate(100, statement_timestamp() - interval '5 s'), 36.8, 'a rate fades with no write');
SELECT is(flow.rate(100, '-infinity'), 0.0, 'to nothing');
SELECT is((SELECT disk_bytes FROM flow.pipelines),
          (SELECT sum(disk_bytes)::bigint FROM flow.streams) + pg_total_relation_size('totals'),
          'the pipeline has the size of its parts');

SELECT flow.configure('p', '{"cache_size": "64kB"}'), sell(2001, 6000, keys => 2003), run();
SELECT cmp_ok(cache_hit_rate, '<', 0.9, 'a small cache misses') FROM flow.computations;
ROLLBACK TO fixture;

SELECT E'a"]\\n <b>|&#1; __\u00e9__' AS name \gset
SELECT flow.create_pipeline(:'name'), flow.add_source(:'name', :'name', from_table => 'sales'),
       flow.add_sink(:'name', :'name', to_table => 'sales', mode => 'upsert', name => 's');
SELECT alike(flow.graph(:'name'), E'%"source a#34;#93;#92;n #60;b#62;#124;#38;#35;1#59; #95;#95;\u00e9#95;#95;<br>%',
             'a name stays text in Mermaid');
SELECT ok(strpos(flow.graph(:'name', 'dot'), E'"source a\\"]\\\\n <b>|&amp;#1; __\u00e9__\\n') > 0, 'in DOT');
SELECT ok(strpos(flow.metrics(), E'flow_pipeline_working{pipeline="a\\"]\\\\n <b>|&#1; __\u00e9__"} 0\n') > 0,
          'and in metrics');
SELECT throws_like($$SELECT flow.graph('p', 'svg')$$, '%format%svg%', 'another format is refused');
SELECT throws_like($$SELECT flow.explain('q')$$, 'pipeline "q" does not exist', 'as is an unknown pipeline');
SELECT throws_like($$SELECT flow.schedule('p', '* * * * *')$$, '%needs pg_cron%', 'schedule says what it lacks');
SELECT throws_like($$SELECT flow.unschedule('p')$$, '%needs pg_cron%', 'so does unschedule');
ROLLBACK TO fixture;

SELECT is_empty($$
    SELECT oid::regprocedure::text FROM pg_proc
    WHERE pronamespace = 'flow'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')
      AND obj_description(oid, 'pg_proc') IS NULL
    UNION ALL
    SELECT relname FROM pg_class
    WHERE relnamespace = 'flow'::regnamespace AND has_table_privilege('public', oid, 'SELECT') AND relkind = 'v'
      AND obj_description(oid, 'pg_class') IS NULL$$, 'all that is public has a comment');

SELECT * FROM finish();
ROLLBACK;
