-- A cycle: "state" sends a request for each event, and adds up the responses of "processor".

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE events (key numeric(20), data text);
CREATE TYPE requests AS (request_id uuid, key numeric(20), request text);
CREATE TYPE responses AS (request_id uuid, key numeric(20), length int);
CREATE TABLE totals (key numeric(20) PRIMARY KEY, total_length bigint DEFAULT 0);

CREATE FUNCTION track(e events, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(gen_random_uuid(), e.key, e.data));
END $$;

CREATE FUNCTION track(r responses, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.total_length := s.total_length + r.length;
END $$;

CREATE FUNCTION respond(r requests) RETURNS responses LANGUAGE sql AS $$
    SELECT r.request_id, r.key, length(r.request)
$$;

SELECT flow.create_pipeline('async_request');
SELECT flow.add_source('async_request', 'events', from_table => 'events');

-- No response causes a request, so the streams form no cycle.
SELECT flow.add_stream('async_request', 'requests', depends_on => '{events}');
SELECT flow.add_computation('async_request', 'state', inputs => '{events, responses}',
    group_by => '{key}', partitions => 7, state => 'totals', on_message => 'track', outputs => '{requests}');
SELECT flow.add_computation('async_request', 'processor', mode => 'swift', inputs => '{requests}',
    group_by => '{request_id}', partitions => 10, on_message => 'respond', outputs => '{responses}');
