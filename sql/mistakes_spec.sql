-- Mistakes in specs.  Each error should name the part and say what to do.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint);
SELECT flow.create_pipeline('p'), flow.add_source('p', 'clicks', from_table => 'clicks');
SELECT flow.get_spec('p') AS spec \gset
CREATE PROCEDURE amend(fields jsonb) LANGUAGE sql AS $$ SELECT flow.set_spec('p', flow.get_spec('p') || fields) $$;

-- The whole
SELECT flow.set_spec('nobody', '{}');
SELECT flow.set_spec('p', NULL);
SELECT flow.set_spec('p', '[]');
CALL amend('{"source": {}}');
CALL amend('{"sources": []}');
CALL amend('{"workers": "2"}');
CALL amend('{"workers": 1.5}');

-- Unknown fields, and fields of the wrong JSON type
CALL amend('{"sinks": {"s": "clicks"}}');
CALL amend('{"sinks": {"s": {"stream": "clicks", "table": "clicks"}}}');
CALL amend('{"sinks": {"": {}}}');
CALL amend('{"computations": {"c": {"inputs": "clicks"}}}');
CALL amend('{"computations": {"c": {"inputs": [["clicks"]]}}}');
CALL amend('{"computations": {"c": {"inputs": ["clicks"], "in_order": "yes"}}}');
CALL amend('{"inputs": {"c": ["clicks"]}}');
CALL amend('{"inputs": {"c": {"clicks": {"key": ["user_id"]}}}}');
CALL amend('{"timer_streams": {"c": {"t": {"delay": 5}}}}');

-- Values
CALL amend('{"computations": {"c": {"inputs": ["clicks"], "partitions": 1.5}}}');
CALL amend('{"computations": {"c": {"inputs": ["clicks"], "on_message": "a b"}}}');
CALL amend('{"sources": {"clicks": {"from_table": "click"}}}');
CALL amend('{"sources": {"clicks": {"from_table": "clicks", "retention": "long"}}}');
CALL amend('{"sinks": {"s": {"to_table": "clicks"}}}');
CALL amend('{"throttlers": {"clicks": {"rate": 1}}}');
CALL amend('{"settings": {"partitions": 2}}');
CALL amend('{"part_settings": {"c": {"partitions": 2}}}');

-- None of that was kept.
SELECT flow.get_spec('p') = :'spec';

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
