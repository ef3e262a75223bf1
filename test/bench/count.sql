-- Counts events per key.  The state is the result.  With "brokers", the events come from Kafka.

CREATE TABLE results (key text COLLATE "C" PRIMARY KEY, n bigint DEFAULT 0) WITH (fillfactor = 45);
CREATE VIEW expected AS SELECT key, count(*) FROM :events GROUP BY key;

\if :in_c
CREATE FUNCTION on_event(internal) RETURNS void LANGUAGE c AS 'flow_bench', 'count_on_event';
\elif :in_plpgsql
CREATE FUNCTION on_event(e :events, INOUT s results) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
END $$;
\endif

\if :{?brokers}
-- As in Flink's job, only the key becomes a value.
CREATE TYPE keys AS (key text);
SELECT flow.add_source('p', 'events', connector => 'kafka', row_type => 'keys', finite => true,
    options => jsonb_build_object('brokers', :'brokers', 'topic', 'events'));
\else
SELECT flow.add_source('p', 'events', from_table => :'events', finite => true);
\endif
SELECT flow.add_computation('p', 'count', inputs => '{events}', group_by => '{key}',
    state => 'results', on_message => :on_message, companion => :'in_companion');
