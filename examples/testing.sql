-- What the examples' test cases share.

\set ON_ERROR_STOP on

-- Makes the pipeline's sources end after the rows that their tables hold.
CREATE OR REPLACE PROCEDURE make_finite(pipeline text) LANGUAGE sql AS $$
    SELECT flow.set_spec(pipeline, jsonb_set(spec, '{sources}',
        (SELECT jsonb_object_agg(key, value || '{"finite": true}') FROM jsonb_each(spec -> 'sources'))))
    FROM flow.get_spec(pipeline) spec
$$;

CREATE OR REPLACE PROCEDURE await(condition text) LANGUAGE plpgsql AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + '1 min';
    holds boolean;
BEGIN
    LOOP
        EXECUTE 'SELECT ' || condition INTO holds;
        EXIT WHEN holds;
        IF clock_timestamp() > deadline THEN
            RAISE 'timed out waiting for %', condition;
        END IF;
        COMMIT;
        PERFORM pg_sleep(0.01);
    END LOOP;
END $$;

-- Fails unless the two queries give the same rows, as often, and at least one.
CREATE OR REPLACE FUNCTION same_rows(actual text, expected text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    total bigint;
    extra text[];
    missing text[];
BEGIN
    EXECUTE format($sql$
        WITH actual AS (%s), expected AS (%s)
        SELECT (SELECT count(*) FROM expected),
               ARRAY(SELECT d::text FROM (TABLE actual EXCEPT ALL TABLE expected) d LIMIT 5),
               ARRAY(SELECT d::text FROM (TABLE expected EXCEPT ALL TABLE actual) d LIMIT 5)$sql$,
        actual, expected)
    INTO total, extra, missing;

    IF total = 0 OR extra <> '{}' OR missing <> '{}' THEN
        RAISE 'wrong rows from: %', actual
            USING DETAIL = format('Expected %s rows. Extra: %s. Missing: %s.', total, extra, missing);
    END IF;
    RETURN format('ok: %s as expected', CASE total WHEN 1 THEN '1 row' ELSE total || ' rows' END);
END $$;

-- The same data on every run.
SELECT setseed(0.5);
