-- For the workloads "latency" and "producer": two like tables, one of which a pipeline counts.

\o /dev/null
CREATE SCHEMA live;
SET search_path = live;
CREATE TABLE plain (key bigint, at timestamptz DEFAULT now(), value int);
CREATE TABLE captured (LIKE plain INCLUDING DEFAULTS);
CREATE TABLE counts (key bigint PRIMARY KEY, n bigint DEFAULT 0) WITH (fillfactor = 45);
CREATE VIEW expected AS SELECT key, count(*) FROM captured GROUP BY key;
CREATE FUNCTION count_on_event(internal) RETURNS void LANGUAGE c AS 'flow_bench';

SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'captured', from_table => 'captured');
SELECT flow.add_computation('p', 'count', inputs => '{captured}', group_by => '{key}',
    state => 'counts', on_message => 'count_on_event');
SELECT flow.start_pipeline('p');
CALL flow.wait('p');
