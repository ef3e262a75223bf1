-- The cycle of async_request, with a processor that tries a failed request again after a while.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE events (key numeric(20), data text);
CREATE TYPE requests AS (request_id bigint, key numeric(20), request text);
CREATE TYPE responses AS (request_id bigint, key numeric(20), length int);
CREATE TABLE totals (key numeric(20) PRIMARY KEY, total_length bigint DEFAULT 0);
CREATE TABLE open_requests (LIKE requests, failed_attempts int DEFAULT 0, PRIMARY KEY (request_id));
CREATE SEQUENCE request_ids;

CREATE FUNCTION track(e events, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(nextval('request_ids'), e.key, e.data));
END $$;

CREATE FUNCTION track(r responses, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    s.total_length := s.total_length + r.length;
END $$;

-- The service that this stands for answers one call in three.
CREATE FUNCTION attempt(INOUT s open_requests) LANGUAGE plpgsql AS $$
BEGIN
    IF (s.request_id + s.failed_attempts) % 3 = 0 THEN
        PERFORM flow.emit(ROW(s.request_id, s.key, length(s.request)));
        s := NULL;
    ELSE
        s.failed_attempts := s.failed_attempts + 1;
        PERFORM flow.add_timer(clock_timestamp() + (flow.parameters() ->> 'retry_after')::interval);
    END IF;
END $$;

CREATE FUNCTION accept(r requests, INOUT s open_requests) LANGUAGE plpgsql AS $$
BEGIN
    s.key := r.key;
    s.request := r.request;
    s := attempt(s);
END $$;

SELECT flow.create_pipeline('retryable_async_request', parameters => '{"retry_after": "5 s"}');
SELECT flow.add_source('retryable_async_request', 'events', from_table => 'events');
SELECT flow.add_stream('retryable_async_request', 'requests', depends_on => '{events}');
SELECT flow.add_computation('retryable_async_request', 'state', inputs => '{events, responses}',
    group_by => '{key}', partitions => 7, state => 'totals', on_message => 'track', outputs => '{requests}');
SELECT flow.add_computation('retryable_async_request', 'processor', inputs => '{requests}',
    group_by => '{request_id}', partitions => 10, state => 'open_requests',
    on_message => 'accept', on_timer => 'attempt', timers => 'real_time', outputs => '{responses}');
