-- Reports a device when no heartbeat has arrived from it for five minutes, and again when one does.
-- It goes by arrival, as devices' clocks are not to be trusted.  Pausing it raises no false alarm.

CREATE EXTENSION IF NOT EXISTS flow;

-- A queue takes INSERT like a table, and keeps a row only until it has been read.
CREATE TYPE heartbeat AS (device text);
SELECT flow.create_queue('heartbeats', 'heartbeat');

CREATE TABLE devices (device text PRIMARY KEY, online boolean DEFAULT false);
CREATE TABLE status_changes (device text, online boolean, at timestamptz);

CREATE FUNCTION on_heartbeat(h heartbeat, INOUT s devices) LANGUAGE plpgsql AS $$
BEGIN
    IF NOT s.online THEN
        s.online := true;
        PERFORM flow.emit(ROW(s.*, flow.system_time()));
    END IF;
    PERFORM flow.set_timer(flow.system_time() + (flow.parameters() ->> 'silence')::interval);
END $$;

CREATE FUNCTION on_silence(INOUT s devices) LANGUAGE plpgsql AS $$
BEGIN
    s.online := false;
    PERFORM flow.emit(ROW(s.*, flow.trigger_time()));
END $$;

SELECT flow.create_pipeline('device_offline', parameters => '{"silence": "5 min"}');
SELECT flow.add_source('device_offline', 'heartbeats', from_table => 'heartbeats');
SELECT flow.add_computation('device_offline', 'watch', inputs => '{heartbeats}', group_by => '{device}',
    state => 'devices', on_message => 'on_heartbeat', on_timer => 'on_silence', timers => 'real_time',
    outputs => '{status_changes}');
SELECT flow.add_sink('device_offline', 'status_changes', to_table => 'status_changes');
