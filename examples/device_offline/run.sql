\ir ../testing.sql

-- The check needs to know when each heartbeat arrived.
CREATE TABLE arrivals (device text, at timestamptz);
CREATE FUNCTION note_arrival(h heartbeat) RETURNS void LANGUAGE sql AS $$
    INSERT INTO arrivals VALUES (h.device, flow.system_time())
$$;
SELECT flow.add_computation('device_offline', 'note', inputs => '{heartbeats}', on_message => 'note_arrival');

SELECT flow.configure('device_offline', '{"parameters": {"silence": "100 ms"}}');
SELECT flow.start_pipeline('device_offline');

-- Every 30 ms, half of the devices are heard.
DO $$
BEGIN
    FOR round IN 1..20 LOOP
        INSERT INTO heartbeats SELECT 'device_' || i FROM generate_series(1, 50) i WHERE random() < 0.5;
        COMMIT;
        PERFORM pg_sleep(0.03);
    END LOOP;
END $$;
