-- Users' and extensions' aggregates in windows, and what each kind of aggregate stores.
\ir setup.psql
\ir windows.psql

SELECT flow.add_source('p', 'events', from_table => 'events', event_time => 'at', out_of_orderness => '1 day');
SELECT setseed(0.7);

-- Returns what differs from GROUP BY, and whether rows were kept.
CREATE FUNCTION try(aggregates text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    outcome text;
BEGIN
    INSERT INTO windows VALUES ('w', '{k}', aggregates, '1 min', '10 s', NULL, '0', 'UTC', false);
    CALL add_windows();
    FOR round IN 1..2 LOOP
        CALL add_events(300, t(0), '1 s', 200);
        PERFORM run();
    END LOOP;
    EXECUTE (SELECT format($sql$ SELECT CASE WHEN EXISTS (TABLE %s) THEN 'kept' ELSE 'partial' END $sql$, oid::regclass)
             FROM pg_class WHERE relname ~ '^kept_\d+$') INTO outcome;
    PERFORM flow.advance_watermark('p', 'events', t(999)), run();
    RAISE USING MESSAGE = concat_ws(': ', outcome, (SELECT string_agg(d, '; ') FROM differences() d)), ERRCODE = 'P0099';
EXCEPTION WHEN SQLSTATE 'P0099' THEN
    RETURN SQLERRM;
END $$;

SELECT is(try(partial_aggregates()), 'partial', 'the common aggregates keep no rows');
SELECT is(try($$ bit_xor(v), every(v > 1), regr_count(v, id), min(ARRAY[v, id]), sum(v::money) AS cash,
                 var_pop(v::int2), round(avg(v::float4)::numeric, 6) AS mean, round(corr(v, id)::numeric, 6) AS c,
                 range_intersect_agg(int4range(-v, v)) $$), 'partial', 'nor do the rarer ones of their kind');
SELECT is(try(replace($$ sum(x), avg(x), stddev(x) $$, '(x)',
                      $$(CASE v WHEN 1 THEN 'NaN' WHEN 2 THEN 'inf' WHEN 3 THEN '-inf' ELSE exact END)$$)),
          'partial', 'NaN and the infinities give what they do in SQL');
SELECT is(try($$ mode() WITHIN GROUP (ORDER BY v), rank(50) WITHIN GROUP (ORDER BY v),
                 jsonb_object_agg(id, ROW(v, exact)), array_agg(ARRAY[id, v] ORDER BY id), string_agg('x', '') $$),
          'kept', 'ordered sets, rows, arrays and constants');

CREATE FUNCTION longer(a anyelement, b anyelement) RETURNS anyelement LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN a IS NULL OR (length(b::text), b) > (length(a::text), a) THEN b ELSE a END;
END $$;
CREATE AGGREGATE longest(anyelement) (sfunc = longer, stype = anyelement, combinefunc = longer);
CREATE AGGREGATE product(numeric) (sfunc = numeric_mul, stype = numeric, initcond = '1');
SELECT is(try('longest(exact) AS a, longest(k || v) AS b'), 'partial', 'one''s own aggregate, with a combine function');
SELECT is(try('product(v % 3 + 1)'), 'kept', 'and with none');

SELECT count(*) = 2 AS has_extensions FROM pg_available_extensions WHERE name IN ('hll', 'tdigest') \gset
\if :has_extensions
CREATE EXTENSION hll;
CREATE EXTENSION tdigest;
SELECT is(try('hll_cardinality(hll_add_agg(hll_hash_integer(v))) AS about, hll_add_agg(hll_hash_integer(id))'), 'kept', 'hll');
SELECT is(try('tdigest_percentile(v, 100, 0.9 ORDER BY id)'), 'kept', 'tdigest');
\else
SELECT skip('this server has no hll or tdigest', 2);
\endif

SELECT * FROM finish();
ROLLBACK;
