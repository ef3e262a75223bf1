-- make joins the files in sql/install/ into this script.

\echo Use "CREATE EXTENSION flow" to load this file. \quit

DO $$
BEGIN
    IF NOT (SELECT r.rolsuper FROM pg_namespace n JOIN pg_roles r ON r.oid = n.nspowner
            WHERE n.nspname = 'flow') THEN
        RAISE 'schema "flow" exists and is not owned by a superuser'
            USING HINT = 'Rename or drop the schema.', ERRCODE = 'insufficient_privilege';
    END IF;
END $$;
