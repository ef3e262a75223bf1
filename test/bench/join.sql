-- Keeps each hit for 5 s, counts its clicks, and emits it on a timer.  As in Bench.java, a click
-- may come before its hit, and every click has one.

CREATE TABLE results (id bigint PRIMARY KEY, clicks bigint);
CREATE VIEW expected AS
SELECT h.id, count(c.id)
FROM :events h
LEFT JOIN :events c ON c.click AND c.id = h.id AND c.ts BETWEEN h.ts AND h.ts + interval '5 s'
WHERE NOT h.click
GROUP BY h.id;

CREATE TABLE hits (id bigint PRIMARY KEY, ts timestamptz, clicks bigint DEFAULT 0);

\if :in_c
CREATE FUNCTION on_event(internal) RETURNS void LANGUAGE c AS 'flow_bench', 'join_on_event';
CREATE FUNCTION on_timer(internal) RETURNS void LANGUAGE c AS 'flow_bench', 'join_on_timer';
\elif :in_plpgsql
-- These call flow for nearly every event, and an assignment costs far less than PERFORM.
CREATE FUNCTION on_event(e :events, INOUT s hits) LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
BEGIN
    IF e.click THEN
        s.clicks := s.clicks + 1;
    ELSE
        s.ts := e.ts;
        ignored := flow.add_timer(e.ts + interval '5 s');
    END IF;
END $$;

CREATE FUNCTION on_timer(INOUT s hits) LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
BEGIN
    ignored := flow.emit(ROW(s.id, s.clicks)::results);
    s := NULL;
END $$;
\endif

SELECT flow.add_source('p', 'events', from_table => :'events', finite => true,
    event_time => 'ts', out_of_orderness => '2 s');
SELECT flow.add_computation('p', 'join', inputs => '{events}', group_by => '{id}',
    state => 'hits', on_message => :on_message, on_timer => :on_timer, companion => :'in_companion',
    outputs => '{results}');
SELECT flow.add_sink('p', 'results', to_table => 'results');
