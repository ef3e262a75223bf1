-- What a pipeline's owner has of flow's, and what becomes of a pipeline when its owner goes.

-- An empty type that the owner is granted.  That keeps the role from being dropped, from any
-- database, and is carried by a dump.
CREATE FUNCTION flow.marker_name(pipeline int) RETURNS text IMMUTABLE
    RETURN 'flow.pipeline_' || pipeline::text;

CREATE FUNCTION flow.mark_owner(pipeline int, owner regrole) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_type t, aclexplode(t.typacl) a
                   WHERE t.oid = flow.marker_name(pipeline)::regtype AND a.grantee = owner) THEN
        EXECUTE format('GRANT USAGE ON TYPE %s TO %s', flow.marker_name(pipeline), owner);
    END IF;
    PERFORM flow.adopt('pg_type', flow.marker_name(pipeline)::regtype);
END $$;

-- The views read these with the reader's rights.  A restore may have left the grants out.
CREATE FUNCTION flow.let_read(part flow.part, owner regrole) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF part.kind = 'timers' THEN
        IF NOT has_table_privilege(owner, flow.timers_name(part.id), 'SELECT') THEN
            EXECUTE format('GRANT SELECT ON %s TO %s', flow.timers_name(part.id), owner);
        END IF;
    ELSIF NOT has_column_privilege(owner, flow.log_name(part.id), '#rows', 'SELECT')
          OR NOT has_column_privilege('pg_monitor', flow.log_name(part.id), '#rows', 'SELECT') THEN
        EXECUTE format('GRANT SELECT ("#position", "#rows", "#arrival", "#arrivals") ON %s TO %s, pg_monitor',
                       flow.log_name(part.id), owner);
    END IF;
END $$;

-- Roles that may only look, such as pg_monitor, have USAGE on the schema too.
CREATE FUNCTION flow.check_may_own(role regrole) RETURNS void
BEGIN ATOMIC
    SELECT flow.fail(format('role %s may not own pipelines', role),
                     format('Call GRANT USAGE ON SCHEMA flow TO %s.', role), 'insufficient_privilege')
    WHERE NOT EXISTS (
        SELECT FROM pg_namespace n, aclexplode(coalesce(n.nspacl, acldefault('n', n.nspowner))) a
        WHERE n.nspname = 'flow' AND a.privilege_type = 'USAGE' AND a.grantee <> to_regrole('pg_monitor')
          AND CASE a.grantee WHEN 0 THEN true ELSE pg_has_role(role, a.grantee, 'USAGE') END);
END;

CREATE FUNCTION flow.change_owner(p flow.pipeline_status, heir regrole) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    part flow.part;
BEGIN
    PERFORM flow.check_may_own(heir);
    IF p.state IN ('working', 'draining', 'pausing') THEN
        PERFORM flow.check_can_connect(p.name, heir);
    END IF;
    PERFORM flow.lock_pipeline(p.id);
    UPDATE flow.pipeline SET owner = heir WHERE id = p.id;
    EXECUTE format('DROP TYPE %1$s; CREATE TYPE %1$s AS ENUM ()', flow.marker_name(p.id));
    PERFORM flow.mark_owner(p.id, heir);

    FOR part IN SELECT * FROM flow.part WHERE pipeline = p.id AND kind IN ('source', 'stream', 'timers') LOOP
        EXECUTE format('REVOKE SELECT ON %s FROM %s',
                       CASE part.kind WHEN 'timers' THEN flow.timers_name(part.id)
                                      ELSE flow.log_name(part.id) END, p.owner);
        PERFORM flow.let_read(part, heir);
    END LOOP;
    PERFORM flow.enter_state(p.id, p.state, p.until_idle);
END $$;

-- For src/run/utility.c, before REASSIGN OWNED or, with no heir, DROP OWNED.  If the caller lacks
-- the rights, the command goes on to say so.
CREATE FUNCTION flow.hand_over(caller regrole, old_owner regrole, heir regrole) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM CASE WHEN heir IS NULL THEN flow.destroy_pipeline(flow.claim_pipeline(caller, name))
                 ELSE flow.change_owner(flow.claim_pipeline(caller, name), heir) END
    FROM flow.pipeline
    WHERE owner = old_owner AND heir IS DISTINCT FROM old_owner
      AND pg_has_role(caller, old_owner, 'USAGE') AND pg_has_role(caller, coalesce(heir, old_owner), 'USAGE')
    ORDER BY id;
END $$;

-- For src/run/utility.c.
CREATE FUNCTION flow.check_lock(view regclass) RETURNS void
BEGIN ATOMIC
    WITH RECURSIVE reached (relation) AS (
        SELECT view::oid
        UNION
        SELECT d.refobjid FROM reached JOIN pg_rewrite r ON r.ev_class = relation
        JOIN pg_depend d ON (d.classid, d.objid, d.refclassid)
                          = ('pg_rewrite'::regclass::oid, r.oid, 'pg_class'::regclass::oid))
    SELECT flow.fail(format('permission denied to lock view %s', view),
                     'It would lock the tables of all pipelines.', 'insufficient_privilege')
    FROM reached WHERE relation = to_regclass('flow.dead_letter');
END;
