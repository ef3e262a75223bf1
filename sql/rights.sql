-- What roles other than the owner can see and do, and what becomes of a pipeline when its owner goes.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE ROLE regress_flow_owner LOGIN;
CREATE ROLE regress_flow_heir LOGIN;
CREATE ROLE regress_flow_monitor IN ROLE pg_monitor;
GRANT ALL ON SCHEMA app TO PUBLIC;
GRANT USAGE ON SCHEMA flow TO regress_flow_owner;

SET ROLE regress_flow_owner;
CREATE TABLE cards (number text);
CREATE FUNCTION expire() RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION charge(c cards) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.add_timer('2999-01-01Z');
    PERFORM flow.fail_message(c.number) WHERE c.number = 'secret 2';
    IF c.number = 'secret 3' THEN
        PERFORM c.number::int;
    END IF;
END $$;
SELECT flow.create_pipeline('p', parameters => '{"password": "secret 0"}');
SELECT flow.add_source('p', 'cards', from_table => 'cards');
SELECT flow.add_computation('p', 'charge', '{cards}', '{number}', on_message => 'charge', on_timer => 'expire', partitions => 1);
INSERT INTO cards VALUES ('secret 1'), ('secret 2'), ('secret 3');
SELECT flow.start_pipeline('p');
\set VERBOSITY terse
CALL flow.wait('p');
\set VERBOSITY default

-- The views that show a value of the owner's
CREATE FUNCTION shows_secret(relation regclass) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    shows boolean;
BEGIN
    EXECUTE format('SELECT bool_or(r::text ~ ''secret'') FROM %s r', relation) INTO shows;
    RETURN shows;
END $$;
CREATE VIEW leaks AS
SELECT regexp_replace(relname, '\d+', 'N') FROM pg_class
WHERE CASE WHEN relnamespace = 'flow'::regnamespace AND relkind IN ('r', 'v') AND has_table_privilege(oid, 'SELECT')
           THEN shows_secret(oid) END
ORDER BY relname;
GRANT SELECT ON leaks TO PUBLIC;
TABLE leaks;

-- pg_monitor sees figures, but no values, and can change and own nothing.
SET ROLE regress_flow_monitor;
TABLE leaks;
SELECT pipeline, state, backlog, last_error, flow.pipeline_state('p') FROM flow.pipelines;
SELECT computation, messages_in, dead_letters, waiting_for FROM flow.computations;
SELECT computation, sqlstate, error, message FROM flow.errors;
SELECT flow.get_spec('p');
SELECT flow.pause_pipeline('p');
SELECT flow.redrive('p');
SELECT flow.create_pipeline('q');
DELETE FROM flow.dead_letters RETURNING id;

-- No role can hold pipelines up through a view.
CREATE VIEW mine AS TABLE flow.dead_letters;
DO $$ BEGIN LOCK flow.dead_letters; END $$;
DO $$ BEGIN LOCK mine IN SHARE MODE; END $$;
DO $$ BEGIN LOCK flow.pipelines; END $$;
DROP VIEW mine;

-- Capture takes no rows from a table that flow has not put it on.
RESET ROLE;
SELECT tgname AS capture FROM pg_trigger WHERE tgrelid = 'cards'::regclass \gset
SET ROLE regress_flow_monitor;
CREATE TABLE forged (LIKE pg_catalog.pg_am);
CREATE TRIGGER :"capture" AFTER INSERT ON forged FOR EACH ROW EXECUTE FUNCTION flow.capture();
\set VERBOSITY sqlstate
INSERT INTO forged SELECT * FROM pg_am;
\set VERBOSITY default
DROP TABLE forged;

-- The caller's search path redirects nothing that runs with more rights.
SET ROLE regress_flow_owner;
CREATE FUNCTION trap(text, text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped as %', current_user; END $$;
CREATE OPERATOR = (FUNCTION = trap, LEFTARG = text, RIGHTARG = text);
CREATE TEMP TABLE pg_class ();
SET search_path = pg_temp, app, pg_catalog;
SELECT flow.add_throttler('p', 't', rate => 1), flow.remove('p', 't'), flow.pipeline_state('p');
ALTER TABLE cards ADD holder text;
SET search_path = app;
DROP TABLE pg_temp.pg_class;
DROP FUNCTION trap CASCADE;

-- A role that owns a pipeline cannot be dropped, even if it has nothing else.
RESET ROLE;
CREATE ROLE regress_flow_idle IN ROLE regress_flow_owner;
SET ROLE regress_flow_idle;
SELECT flow.create_pipeline('q');
RESET ROLE;
\set VERBOSITY terse
DROP ROLE regress_flow_idle;
\set VERBOSITY default
DROP OWNED BY regress_flow_idle;
DROP ROLE regress_flow_idle;
SELECT pipeline FROM flow.pipelines;

-- REASSIGN OWNED hands pipelines over, to a role that may own them.
REASSIGN OWNED BY regress_flow_owner TO regress_flow_heir;
GRANT USAGE ON SCHEMA flow TO regress_flow_heir;
REASSIGN OWNED BY regress_flow_owner TO regress_flow_heir;
REVOKE USAGE ON SCHEMA flow FROM regress_flow_owner;
DROP ROLE regress_flow_owner;
SET ROLE regress_flow_heir;
CREATE OR REPLACE FUNCTION charge(c cards) RETURNS void RETURN flow.add_timer('2999-01-01Z');
SELECT flow.redrive('p');
CALL flow.wait('p');
SELECT owner, state, backlog, (SELECT count(*) FROM flow.timers) FROM flow.pipelines;

RESET ROLE;
DROP OWNED BY regress_flow_heir;
SELECT count(*) FROM flow.pipelines;
DROP ROLE regress_flow_heir, regress_flow_monitor;
DROP SCHEMA app CASCADE;
