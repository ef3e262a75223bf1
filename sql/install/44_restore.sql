-- A pipeline that was restored in another encoding, where the same keys have other hashes.

CREATE FUNCTION flow.has_text_in_key(plan jsonb) RETURNS boolean STABLE
    RETURN EXISTS (SELECT FROM jsonb_array_elements(plan -> 'key') k
                   JOIN pg_type t ON t.oid = flow.base_type(to_regtype(k ->> 'type'))
                   WHERE t.typcategory NOT IN ('B', 'D', 'I', 'N', 'T') AND t.typname NOT IN ('uuid', 'bytea'));

CREATE FUNCTION flow.rehash_timers(part flow.part) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    hash text := (
        SELECT format('flow.timer_hash(ROW(%s))',
                      string_agg(concat('key_', place, ' COLLATE ' || (k ->> 'collation')), ', ' ORDER BY place))
        FROM jsonb_array_elements(part.plan -> 'key') WITH ORDINALITY e (k, place));
    keyed regclass;
BEGIN
    FOR keyed IN SELECT flow.keyed_tables(part.id) LOOP
        EXECUTE format('UPDATE %s SET hash = %s WHERE hash <> %2$s', keyed, hash);
    END LOOP;
END $$;

-- Keys can move between partitions only if all those have done the same.
CREATE FUNCTION flow.rehash_jobs(p flow.pipeline_status, reader flow.part) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM flow.progress_of(reader.id) GROUP BY log HAVING count(DISTINCT position) > 1)
       OR EXISTS (SELECT FROM flow.cursor WHERE part = reader.id AND releasing)
       OR EXISTS (SELECT FROM flow.job WHERE part = reader.id AND held > 0 AND reader.plan -> 'in_order' = 'false')
    THEN
        PERFORM flow.fail(
            format('computation "%s" of pipeline "%s" was dumped in mid-stream, and in another encoding',
                   reader.name, p.name),
            'Restore it in its own encoding, or stop the pipeline before the dump.',
            'object_not_in_prerequisite_state');
    END IF;
    PERFORM flow.repartition(reader.id, (reader.plan -> 'partitions')::int, true);
END $$;

CREATE FUNCTION flow.follow_encoding(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE flow.pipeline SET encoding = DEFAULT WHERE id = p.id AND encoding <> getdatabaseencoding();
    IF FOUND THEN
        PERFORM CASE WHEN t.kind = 'timers' THEN flow.rehash_timers(t)
                     WHEN (t.plan -> 'partitions')::int > 1 THEN flow.rehash_jobs(p, t) END
        FROM flow.part t WHERE t.pipeline = p.id AND flow.has_text_in_key(t.plan);
    END IF;
END $$;
