-- The accessors of flow.h say what their SQL namesakes do.
\ir setup.psql
\ir events.psql

CREATE EXTENSION flow_test_handlers;
CREATE TABLE facts (stream text, id text, key jsonb, parameters jsonb, event_time timestamptz, system_time timestamptz,
                    watermark timestamptz, own_watermark timestamptz, late boolean, backfill boolean,
                    trigger_time timestamptz);
CREATE TABLE sql_facts (LIKE facts);

CREATE FUNCTION describe() RETURNS void LANGUAGE sql AS $$
    INSERT INTO sql_facts
    VALUES (flow.stream_id(), flow.message_id(), flow.key(), flow.parameters(), flow.event_time(), flow.system_time(),
            flow.watermark(), flow.watermark('events'), flow.is_late(), flow.is_backfill(),
            CASE flow.stream_id() WHEN 'timers' THEN flow.trigger_time() END)
$$;
CREATE FUNCTION describe(m events) RETURNS void LANGUAGE sql
    AS $$ SELECT describe(); SELECT flow.add_timer(m.at + '5 s', event_time => m.at) $$;
CREATE FUNCTION describe(m others) RETURNS void RETURN describe(ROW(m.*)::events);

SELECT add_events(), add_events('others'), flow.add_sink('p', 'facts', to_table => 'facts');
SELECT flow.add_computation('p', handler, inputs => '{events, others}', group_by => '{k}', outputs => outputs,
                            on_message => handler, on_timer => handler, parameters => '{"a": 1}')
FROM (VALUES ('describe', NULL), ('c_describe', '{facts}'::text[])) v (handler, outputs);

INSERT INTO events VALUES ('a', t(10)), ('b', t(20));
INSERT INTO others VALUES ('a', t(17));
SELECT run(1000);
INSERT INTO events VALUES ('b', t(1)), ('a', t(40));
INSERT INTO others VALUES ('a', t(30));
SELECT run(2000);

SELECT bag_eq('TABLE facts', 'TABLE sql_facts', 'C and SQL handlers are told the same');
SELECT is(rows_of($$ SELECT stream, count(*), bool_or(late), bool_or(backfill) FROM facts GROUP BY 1 $$),
          '(events,4,t,t) (others,2,f,t) (timers,4,t,t)', 'of messages and timers of each kind');

SELECT * FROM finish();
ROLLBACK;
