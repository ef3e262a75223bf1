-- Sends an update's payload to every row that has its key, a batch at a time, so that a key with
-- many rows does not hold up the others.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE updates (key bigint, payload text);
CREATE TABLE subscribers (key bigint, secondary_key bigint, region text, PRIMARY KEY (key, secondary_key));
CREATE TABLE deliveries (LIKE subscribers, payload text);

-- A scan has sent the rows up to "reached", and ends at "up_to".  A NULL is the start or the end.
CREATE TABLE scans (key bigint PRIMARY KEY, payload text, reached bigint, up_to bigint, wrap_to bigint);

-- A scan that is under way goes on to the end, and then wraps round for the rows that it had passed.
CREATE FUNCTION begin_scan(u updates, INOUT s scans) LANGUAGE plpgsql AS $$
BEGIN
    IF NOT flow.state_exists() THEN
        PERFORM flow.add_timer(clock_timestamp());
    END IF;
    s.payload := u.payload;
    s.up_to := NULL;
    s.wrap_to := s.reached;
END $$;

CREATE FUNCTION send_batch(INOUT s scans) LANGUAGE plpgsql AS $$
DECLARE
    room int := flow.parameters() -> 'batch_size';
    r subscribers;
BEGIN
    FOR r IN SELECT * FROM subscribers
             WHERE key = s.key AND (s.reached IS NULL OR secondary_key > s.reached)
                               AND (s.up_to IS NULL OR secondary_key <= s.up_to)
             ORDER BY secondary_key LIMIT room
    LOOP
        PERFORM flow.emit(ROW(r.*, s.payload));
        s.reached := r.secondary_key;
        room := room - 1;
    END LOOP;

    IF room > 0 AND s.wrap_to IS NULL THEN
        s := NULL;
        RETURN;
    ELSIF room > 0 THEN
        s.reached := NULL;
        s.up_to := s.wrap_to;
        s.wrap_to := NULL;
    END IF;
    PERFORM flow.add_timer(clock_timestamp() + (flow.parameters() ->> 'timer_period')::interval);
END $$;

SELECT flow.create_pipeline('multiplexer', parameters => '{"timer_period": "5 s", "batch_size": 1000}');
SELECT flow.add_source('multiplexer', 'updates', from_table => 'updates');
SELECT flow.add_computation('multiplexer', 'multiplex', inputs => '{updates}', group_by => '{key}',
    state => 'scans', on_message => 'begin_scan', on_timer => 'send_batch', timers => 'real_time',
    outputs => '{deliveries}');
SELECT flow.add_sink('multiplexer', 'deliveries', to_table => 'deliveries');
