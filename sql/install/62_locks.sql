-- Who holds the locks that a pipeline's tasks need.  Workers only try most of them, so they are
-- not seen waiting.

CREATE TYPE flow.blocker AS (what text, pid int);

-- The tables and row types that a part's epochs lock, those of its fused stages and sinks too.
CREATE FUNCTION flow.tables_of(part flow.part) RETURNS TABLE (relation regclass, is_written boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT CASE WHEN f.is_type THEN flow.relation_of(to_regtype(named #>> '{}'))
                ELSE to_regclass(named #>> '{}') END, f.is_written
    FROM flow.part t,
         (VALUES ('$.state'::jsonpath, false, true), ('$.outputs[*].sinks[*].table', false, true),
                 ('$.table', false, false), ('$.inputs[*].row_type', true, false),
                 ('$.outputs[*].row_type', true, false)) f (path, is_type, is_written),
         jsonb_path_query(t.plan, f.path) named
    WHERE t.pipeline = part.pipeline
      AND (t.id = part.id OR (t.kind = part.kind AND t.plan ->> 'host' = part.name))
    UNION ALL
    SELECT to_regclass(flow.log_name(l.id)), l.id = part.id FROM flow.log l
    WHERE l.id = part.id OR l.id IN (SELECT c.log FROM flow.cursor c WHERE c.part = (tables_of.part).id);
END $$;

-- The advisory locks are those of src/base/lock.h.
CREATE FUNCTION flow.pipeline_blockers(p flow.pipeline_status) RETURNS SETOF flow.blocker
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT 'the pipeline', l.pid FROM pg_locks l JOIN pg_database d ON d.oid = l.database
    WHERE d.datname = current_database() AND l.locktype = 'advisory' AND l.mode = 'ExclusiveLock'
      AND (l.classid, l.objsubid) = (p.id::oid, x'4601'::int);
END $$;

-- Between its attempts, a task that gave up on a row has only suspects: the table's writers.
CREATE FUNCTION flow.part_blockers(p flow.pipeline_status, part flow.part) RETURNS SETOF flow.blocker
LANGUAGE plpgsql AS $$
DECLARE
    workers int[] := ARRAY(SELECT pid FROM pg_stat_activity WHERE backend_type = 'flow worker'
                           UNION SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objsubid = x'4606'::int);
    gave_up boolean := EXISTS (SELECT FROM flow.failure f
                               WHERE f.part = (part_blockers.part).id AND f.sqlstate = '55P03');
BEGIN
    RETURN QUERY
    SELECT DISTINCT format('table %s', t.relation), l.pid
    FROM flow.tables_of(part) t
    JOIN pg_locks l ON t.relation = coalesce(l.relation, l.classid)
    JOIN pg_database d ON d.oid = l.database AND d.datname = current_database()
    WHERE coalesce(l.pid, 0) <> ALL (workers) AND CASE l.locktype
        WHEN 'advisory' THEN (l.objsubid, l.mode) = (x'4604'::int, 'RowExclusiveLock')
        WHEN 'relation' THEN l.mode = 'AccessExclusiveLock'
            OR (t.is_written AND l.mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock')) END;
    IF FOUND THEN
        RETURN;
    END IF;

    RETURN QUERY
    SELECT DISTINCT coalesce('table ' || (SELECT min(relation::regclass::text) FROM pg_locks
                                          WHERE pid = worker AND locktype = 'relation' AND NOT granted),
                             'a row'), nullif(blocker, 0)
    FROM flow.job j, flow.worker_pid(p.owner, p.id, p.workers, j.part + j.partition) worker,
         unnest(pg_blocking_pids(worker)) blocker
    WHERE j.part = (part_blockers.part).id AND blocker <> ALL (workers);
    IF FOUND OR NOT gave_up THEN
        RETURN;
    END IF;

    RETURN QUERY
    SELECT DISTINCT format('a row of %s', t.relation), l.pid
    FROM flow.tables_of(part) t JOIN pg_locks l ON l.relation = t.relation
    JOIN pg_database d ON d.oid = l.database AND d.datname = current_database()
    WHERE t.is_written AND l.mode IN ('RowShareLock', 'RowExclusiveLock')
      AND coalesce(l.pid, 0) <> ALL (workers);
END $$;
