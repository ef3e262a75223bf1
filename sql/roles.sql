-- An ordinary role can own pipelines, with no more rights than its own, and out of others' sight.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE ROLE regress_flow_owner LOGIN;
CREATE ROLE regress_flow_other;
CREATE ROLE regress_flow_member IN ROLE regress_flow_owner;
CREATE ROLE regress_flow_producer;
GRANT ALL ON SCHEMA app TO PUBLIC;
CREATE TABLE secrets (user_id bigint PRIMARY KEY, n int);

SET ROLE regress_flow_owner;
SELECT flow.create_pipeline('p');
RESET ROLE;
GRANT USAGE ON SCHEMA flow TO regress_flow_owner, regress_flow_other;
SET ROLE regress_flow_owner;

CREATE TABLE clicks (user_id bigint, url text, at timestamptz DEFAULT '2020-01-01Z');
CREATE TABLE counts (user_id bigint PRIMARY KEY, n int DEFAULT 0);
CREATE TABLE results (LIKE counts);
CREATE FUNCTION tally(m clicks, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.emit(ROW(s.user_id, s.n));
END $$;
ALTER TABLE results ADD written_by name DEFAULT current_user;
CREATE FUNCTION expire() RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION remind(m clicks) RETURNS void RETURN flow.add_timer('2030-01-01Z');
SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks', event_time => 'at', out_of_orderness => '5 s');
SELECT flow.add_computation('p', 'tally', '{clicks}', '{user_id}', '{totals}', state => 'counts', on_message => 'tally');
SELECT flow.add_stream('p', 'totals', 'counts'), flow.add_sink('p', 'totals', to_table => 'results');
SELECT flow.add_computation('p', 'remind', '{clicks}', on_message => 'remind', on_timer => 'expire', in_order => true);
SELECT flow.run_pipeline('p');
GRANT INSERT ON clicks TO regress_flow_producer;

-- A producer needs nothing of flow, and the pipeline runs as its owner whoever runs it.
SET ROLE regress_flow_producer;
INSERT INTO clicks VALUES (1), (1);
RESET ROLE;
SELECT flow.run_pipeline('p');
SET ROLE regress_flow_owner;
INSERT INTO clicks VALUES (2, '', '2020-01-02Z');
INSERT INTO clicks VALUES (2);
SELECT flow.start_pipeline('p');
CALL flow.wait('p');
SELECT * FROM results ORDER BY user_id, n;

-- Tables that the owner has no rights to
SELECT flow.add_source('p', 's', from_table => 'secrets');
BEGIN;
SELECT flow.add_source('p', 's', from_query => 'TABLE secrets');
ROLLBACK;
SELECT flow.add_computation('p', 'c', '{clicks}', '{user_id}', state => 'secrets', on_message => 'remind');
SELECT flow.add_sink('p', 'totals', to_table => 'secrets');
RESET ROLE;
GRANT SELECT ON secrets TO regress_flow_owner;
SET ROLE regress_flow_owner;
SELECT flow.add_source('p', 's', from_table => 'secrets');
RESET ROLE;
GRANT TRIGGER ON secrets TO regress_flow_owner;
ALTER TABLE secrets ENABLE ROW LEVEL SECURITY;
SET ROLE regress_flow_owner;
SELECT flow.add_source('p', 's', from_table => 'secrets');

-- The rows that each view shows to the owner, to its member, and to another role
CREATE FUNCTION visible() RETURNS int[]
    RETURN ARRAY[(SELECT count(*) FROM flow.pipelines), (SELECT count(*) FROM flow.sources),
                 (SELECT count(*) FROM flow.computations), (SELECT count(*) FROM flow.partitions),
                 (SELECT count(*) FROM flow.timers), (SELECT count(*) FROM flow.dead_letters),
                 (SELECT count(*) FROM flow.streams)];
SELECT visible();
SET ROLE regress_flow_member;
SELECT visible();
SET ROLE regress_flow_other;
SELECT visible();

-- The other role cannot manage it.
SELECT flow.create_pipeline('p');
SELECT flow.get_spec('p');
SELECT flow.pipeline_state('p');
SELECT flow.add_sink('p', 'totals', to_table => 'secrets');
SELECT flow.remove('p', 'tally');
SELECT flow.advance_watermark('p', 'clicks', 'infinity');
SELECT flow.skip_message('p', 'tally');
SELECT flow.start_pipeline('p');
SELECT flow.pause_pipeline('p');
SELECT flow.stop_pipeline('p');
SELECT flow.run_pipeline('p');
SELECT flow.reset_pipeline('p', true);
SELECT flow.drop_pipeline('p', if_exists => true);
CALL flow.wait('p');
DELETE FROM flow.dead_letters RETURNING computation;

-- It can use no table of flow's, and the owner can write none.
SELECT count(*) FROM pg_class
WHERE relnamespace = 'flow'::regnamespace AND relkind = 'r'
  AND (has_any_column_privilege(oid, 'SELECT')
       OR has_table_privilege('regress_flow_owner', oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER'));

-- Workers connect as the owner.
SELECT flow.create_pipeline('q'), flow.start_pipeline('q');

SET ROLE regress_flow_member;
SELECT flow.drop_pipeline('p');
RESET ROLE;
DROP OWNED BY regress_flow_owner, regress_flow_other, regress_flow_producer CASCADE;
DROP ROLE regress_flow_owner, regress_flow_other, regress_flow_member, regress_flow_producer;

DROP SCHEMA app CASCADE;
