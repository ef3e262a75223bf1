-- Joins each hit with the show and the click that follow it within a time limit.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE hits (hit_id text, hit_time timestamptz, hit_payload text);
CREATE TABLE actions (hit_id text, hit_time timestamptz, is_click boolean, action_time timestamptz);
CREATE TABLE open_hits (
    hit_id text, hit_time timestamptz, hit_payload text, show_time timestamptz, click_time timestamptz,
    PRIMARY KEY (hit_id, hit_time));
CREATE TABLE joined_actions (LIKE open_hits, is_click boolean);

-- Says whether the current message is in time for its hit, and if so sets the hit's timer.
CREATE FUNCTION admit(hit_time timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    closes timestamptz := hit_time + (flow.parameters() ->> 'wait_for_actions')::interval;
BEGIN
    IF flow.event_time() >= closes OR flow.is_late() THEN
        RETURN false;
    END IF;
    PERFORM flow.add_timer(closes, event_time => hit_time);
    RETURN true;
END $$;

CREATE FUNCTION remember(h hits, INOUT s open_hits) LANGUAGE plpgsql AS $$
BEGIN
    IF admit(h.hit_time) THEN
        s.hit_payload := h.hit_payload;
    END IF;
END $$;

CREATE FUNCTION remember(a actions, INOUT s open_hits) LANGUAGE plpgsql AS $$
BEGIN
    IF NOT admit(a.hit_time) THEN
        RETURN;
    ELSIF a.is_click THEN
        s.click_time := a.action_time;
    ELSE
        s.show_time := a.action_time;
    END IF;
END $$;

CREATE FUNCTION close_hit(INOUT s open_hits) LANGUAGE plpgsql AS $$
BEGIN
    IF s.hit_payload IS NOT NULL AND s.show_time IS NOT NULL THEN
        PERFORM flow.emit(ROW(s.*, s.click_time IS NOT NULL));
    END IF;
    s := NULL;
END $$;

SELECT flow.create_pipeline('wait_click_join', parameters => '{"wait_for_actions": "10 s"}');
SELECT flow.add_source('wait_click_join', 'hits', from_table => 'hits',
    event_time => 'hit_time', out_of_orderness => '10 s');
SELECT flow.add_source('wait_click_join', 'actions', from_table => 'actions',
    event_time => 'action_time', out_of_orderness => '10 s', max_drift => '1 hour');
SELECT flow.add_computation('wait_click_join', 'join', inputs => '{hits, actions}',
    group_by => '{hit_id, hit_time}', partitions => 5, state => 'open_hits',
    on_message => 'remember', on_timer => 'close_hit', outputs => '{joined_actions}');
SELECT flow.add_sink('wait_click_join', 'joined_actions', to_table => 'joined_actions');
