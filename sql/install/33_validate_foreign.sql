-- The validator: sinks that write to another server.

-- The foreign tables that an insert can reach through partitions and views.  Triggers are not followed.
CREATE FUNCTION flow.foreign_tables_behind(target regclass) RETURNS SETOF regclass STABLE
BEGIN ATOMIC
    WITH RECURSIVE reached (relation) AS (
        SELECT target::oid
        UNION
        SELECT next FROM reached, LATERAL (
            SELECT relid::oid FROM pg_partition_tree(relation)
            UNION ALL
            SELECT d.refobjid
            FROM pg_rewrite r JOIN pg_depend d ON (d.classid, d.objid) = ('pg_rewrite'::regclass, r.oid)
            WHERE r.ev_class = relation AND r.rulename = '_RETURN' AND d.refclassid = 'pg_class'::regclass
              -- INSTEAD OF INSERT
              AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation AND tgtype & 68 = 68)) n (next))
    SELECT ftrelid::regclass FROM reached JOIN pg_foreign_table ON ftrelid = relation ORDER BY ftrelid;
END;

CREATE FUNCTION flow.check_foreign_sink(sink jsonb, target regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    remote regclass;
BEGIN
    PERFORM flow.check_choice('processing_mode', sink ->> 'processing_mode', '{exactly_once, at_least_once}');
    FOR remote IN SELECT flow.foreign_tables_behind(target) LOOP
        IF sink ->> 'mode' <> 'append' THEN
            PERFORM flow.fail(format('mode ''%s'' cannot write foreign table %s', sink ->> 'mode', remote),
                              'It has no primary key. Append, and have a trigger on its server do the rest.',
                              'feature_not_supported');
        ELSIF pg_relation_is_updatable(remote, true) & 8 = 0 THEN
            PERFORM flow.fail(format('foreign table %s takes no inserts', remote),
                              'Name a table whose wrapper and options allow them.', 'wrong_object_type');
        ELSIF sink ->> 'processing_mode' <> 'at_least_once' THEN
            PERFORM flow.fail(format('foreign table %s cannot be written exactly once', remote),
                              'If rows may repeat after a failure, give the sink '
                              'processing_mode => ''at_least_once''.', 'wrong_object_type');
        END IF;
    END LOOP;
END $$;
