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

-- Bodies that are not in PL/pgSQL were resolved when they were created.
DO $$
DECLARE
    function regprocedure;
BEGIN
    FOR function IN SELECT p.oid FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
                    WHERE p.pronamespace = 'flow'::regnamespace AND l.lanname = 'plpgsql'
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET search_path = pg_catalog, pg_temp', function);
    END LOOP;
END $$;

-- These check their own input.  Creating a partition needs the right to its parent's triggers.
GRANT EXECUTE ON FUNCTION flow.invoke, flow.invoke_for_result, flow.ask, flow.capture, flow.require_reader,
    flow.worker_pid TO PUBLIC;
