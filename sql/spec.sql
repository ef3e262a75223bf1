-- flow.get_spec() and flow.set_spec(): the layout, round trips, and what parts keep.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE clicks (user_id bigint, at timestamptz DEFAULT '2020-01-01Z');
CREATE TABLE counts (user_id bigint PRIMARY KEY, n int DEFAULT 0);
CREATE TABLE results (LIKE counts);
CREATE TABLE copies (LIKE counts);
CREATE FUNCTION tally(m clicks, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + coalesce((flow.parameters() -> 'step')::int, 1);
    PERFORM flow.emit(s), flow.set_timer('2030-01-01Z', 'later');
END $$;
CREATE FUNCTION expire() RETURNS void LANGUAGE sql AS '';

-- A spec may leave out defaults and schemas.
SELECT flow.create_pipeline('p');
SELECT flow.set_spec('p', '{
    "throttlers": {"gentle": {"rate": 1000}},
    "sources": {"clicks": {"from_table": "clicks", "event_time": "at", "out_of_orderness": "00:00:05"}},
    "streams": {"totals": {"row_type": "counts"}},
    "computations": {
        "tally": {"group_by": ["user_id"], "state": "counts", "on_message": "tally", "outputs": ["totals"]},
        "relay": {"inputs": ["totals"], "outputs": ["results"], "throttler": "gentle"}},
    "inputs": {"tally": {"clicks": {"priority": 1}}},
    "timer_streams": {"tally": {"later": {"on_timer": "expire"}}},
    "sinks": {"keep": {"stream": "results", "to_table": "results"}},
    "part_settings": {"tally": {"partitions": 3}}}');
SELECT flow.get_spec('p') AS spec \gset
SELECT jsonb_pretty(:'spec');

-- The calls give the same spec.
SELECT flow.create_pipeline('q'),
       flow.add_throttler('q', 'gentle', rate => 1000),
       flow.add_source('q', 'clicks', from_table => 'clicks', event_time => 'at', out_of_orderness => '5 s'),
       flow.add_stream('q', 'totals', 'counts'),
       flow.add_computation('q', 'tally', group_by => '{user_id}', state => 'counts', on_message => 'tally',
                            outputs => '{totals}'),
       flow.add_computation('q', 'relay', '{totals}', outputs => '{results}', throttler => 'gentle'),
       flow.add_input('q', 'tally', 'clicks', priority => 1),
       flow.add_timer_stream('q', 'tally', 'later', on_timer => 'expire'),
       flow.add_sink('q', 'results', to_table => 'results', name => 'keep'),
       flow.configure('q', '{"partitions": 3}', 'tally') \gset
SELECT flow.get_spec('q') = :'spec';

-- An empty spec takes all parts out.  A whole one means the same on any search path.
SELECT flow.set_spec('q', '{}');
SELECT flow.get_spec('q');
SET search_path = public;
SELECT flow.set_spec('q', :'spec');
SELECT flow.get_spec('q') = :'spec';
SET search_path = app;
SELECT flow.drop_pipeline('q');

-- Parts that keep their names keep their states, timers and positions.
INSERT INTO clicks VALUES (1), (2);
SELECT flow.run_pipeline('p');
INSERT INTO clicks VALUES (1);
SELECT flow.set_spec('p', :'spec'::jsonb || '{"parameters": {"step": 10}}');
SELECT flow.run_pipeline('p');
SELECT * FROM results ORDER BY user_id, n;
SELECT stream, key FROM flow.timers ORDER BY key;

-- So they do while it works.  A new sink gets only what comes after it.
SELECT flow.start_pipeline('p');
SELECT flow.set_spec('p', jsonb_set(:'spec', '{sinks, copy}', '{"stream": "totals", "to_table": "copies"}'));
INSERT INTO clicks VALUES (2);
CALL flow.wait('p');
SELECT * FROM results ORDER BY user_id, n;
TABLE copies;

-- A part with a new name is a new part, so the old one must have drained.
SELECT flow.set_spec('p', replace(:'spec', '"relay"', '"forward"')::jsonb);
SELECT flow.stop_pipeline('p');
CALL flow.wait('p', 'stopped');
SELECT flow.set_spec('p', replace(:'spec', '"relay"', '"forward"')::jsonb);
INSERT INTO clicks VALUES (2);
SELECT flow.run_pipeline('p');
SELECT * FROM results ORDER BY user_id, n;
SELECT computation, messages_in FROM flow.computations ORDER BY 1;

-- Pending timers are not lost by leaving their stream out.
SELECT flow.set_spec('p', flow.get_spec('p') - 'timer_streams');

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
