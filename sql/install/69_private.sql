-- Nothing up to here is for users.

-- ALTER DEFAULT PRIVILEGES may have given them to any role.
DO $$
DECLARE
    role text;
BEGIN
    FOR role IN SELECT 'PUBLIC'
                UNION SELECT a.grantee::regrole::text FROM pg_default_acl, aclexplode(defaclacl) a
                      WHERE a.grantee NOT IN (0, quote_ident(current_user)::regrole)
    LOOP
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA flow FROM %1$s;
                        REVOKE ALL ON ALL SEQUENCES IN SCHEMA flow FROM %1$s;
                        REVOKE ALL ON ALL FUNCTIONS IN SCHEMA flow FROM %1$s', role);
    END LOOP;
END $$;

-- These check their own input.  Creating a partition needs the right to its parent's triggers.
GRANT EXECUTE ON FUNCTION flow.invoke, flow.invoke_for_count, flow.capture, flow.require_reader,
    flow.worker_pid TO PUBLIC;
