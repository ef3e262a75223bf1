-- Mistakes in pipelines and queues.  Each error should name the part and say what to do.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint, at timestamptz);

SELECT flow.create_pipeline(NULL);
SELECT flow.create_pipeline('');
SELECT flow.create_pipeline('p', workers => 0);
SELECT flow.create_pipeline('p', workers => NULL);
SELECT flow.create_pipeline('p', parameters => '[1]');

-- No such pipeline
SELECT flow.add_source('p', 'clicks', from_table => 'clicks');
SELECT flow.start_pipeline('p');
SELECT flow.run_pipeline('p');
SELECT flow.run_pipeline(NULL);
SELECT flow.pipeline_state('p');
SELECT flow.get_spec('p');
CALL flow.wait('p');
SELECT flow.drop_pipeline('p');
SELECT flow.drop_pipeline('p', if_exists => true);

-- A graph that is not whole
SELECT flow.create_pipeline('p');
SELECT flow.start_pipeline('p');
SELECT flow.add_source('p', 'clicks', from_table => 'clicks');
SELECT flow.add_sink('p', 'click', to_table => 'clicks'), flow.start_pipeline('p');
SELECT flow.add_input('p', 'nobody', 'clicks'), flow.start_pipeline('p');
BEGIN;
SELECT flow.start_pipeline('p');
ROLLBACK;

-- Calls on a pipeline
CALL flow.wait('p');
CALL flow.wait('p', 'running');
SELECT flow.run_pipeline('p', clock => 'infinity');
SELECT flow.remove('p', 'nothing');
SELECT flow.reset_pipeline('p', NULL);
SELECT flow.skip_message('p', 'nobody');
SELECT flow.advance_watermark('p', 'click', '2020-01-01');
SELECT flow.advance_watermark('p', 'clicks', '2020-01-01');
SELECT flow.add_source('p', 'timed', from_table => 'clicks', event_time => 'at', out_of_orderness => '0'),
       flow.advance_watermark('p', 'timed', NULL);

-- Streams and queues
SELECT flow.add_stream('p', 's', 'int');
SELECT flow.add_stream('p', 's', NULL);
SELECT flow.create_queue(NULL, 'clicks');
SELECT flow.create_queue('q', NULL);
SELECT flow.create_queue('q', 'text');
SELECT flow.create_queue('clicks', 'clicks');
SELECT flow.create_queue('click queue', 'clicks');
SELECT flow.create_queue('nowhere.q', 'clicks');
SELECT flow.create_queue('q', 'clicks');
INSERT INTO q VALUES (1);

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
