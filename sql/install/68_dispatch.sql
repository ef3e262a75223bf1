-- The one way from the API to the functions that run as the extension's owner.

-- Where flow.invoke() leads.  Anyone can choose the arguments but the caller.  Few actions have a result.
CREATE FUNCTION flow.dispatch(caller regrole, action text, name text, args jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    p flow.pipeline_status;
BEGIN
    IF action = 'create_pipeline' THEN
        PERFORM flow.define_pipeline(caller, name, args);
    ELSIF action = 'create_queue' THEN
        PERFORM flow.check_name('queue', name);
        PERFORM flow.define_queue(caller, name, args);
    ELSIF action = 'find_pipeline' THEN
        PERFORM flow.find_pipeline(caller, name);
    ELSIF action = 'waiting_for' THEN
        RETURN coalesce(to_jsonb(flow.waiting_for(caller, name, args ->> 'computation')), 'null');
    ELSIF action = 'explain' THEN
        RETURN to_jsonb(ARRAY(SELECT flow.print_tree(flow.survey(caller, name))));
    ELSIF action = 'graph' THEN
        RETURN to_jsonb(flow.draw(flow.survey(caller, name), args ->> 'format'));
    ELSIF action = 'advance_watermark' THEN
        PERFORM flow.advance(flow.find_pipeline(caller, name), args ->> 'source',
                             (args ->> 'up_to')::timestamptz);
    ELSIF action <> 'drop_pipeline' OR (args ->> 'if_exists')::boolean IS NOT true
          OR EXISTS (SELECT FROM flow.pipeline t WHERE t.name = dispatch.name) THEN
        p := flow.claim_pipeline(caller, name);
        CASE action
        WHEN 'add_stream', 'add_source', 'add_computation', 'add_input', 'add_timer_stream', 'add_sink',
             'add_window', 'add_throttler' THEN
            PERFORM flow.define_part(p, substr(action, 5), args);
        WHEN 'set_spec' THEN
            PERFORM flow.replace_spec(p, args -> 'spec', args -> 'search_path');
        WHEN 'configure' THEN
            PERFORM flow.change_settings(p, args ->> 'name', args -> 'settings');
        WHEN 'rewind' THEN
            PERFORM flow.rewind_source(p, args ->> 'source', (args ->> 'since')::timestamptz);
        WHEN 'remove' THEN
            PERFORM flow.remove_part(p, args ->> 'name');
        WHEN 'drop_pipeline' THEN
            PERFORM flow.destroy_pipeline(p);
        WHEN 'start_pipeline' THEN
            PERFORM flow.start(p, (args ->> 'until_idle')::boolean IS true);
        WHEN 'stop_pipeline' THEN
            PERFORM flow.enter_state(p.id, 'draining') WHERE p.state IN ('working', 'pausing', 'paused');
        WHEN 'pause_pipeline' THEN
            PERFORM flow.enter_state(p.id, 'pausing') WHERE p.state IN ('working', 'draining');
        WHEN 'reset_pipeline' THEN
            PERFORM flow.reset(p, (args ->> 'clear_state')::boolean);
        WHEN 'skip_message' THEN
            PERFORM flow.skip(p, args ->> 'computation');
        WHEN 'redrive' THEN
            RETURN to_jsonb(flow.mark_for_redrive(p, args ->> 'computation'));
        WHEN 'schedule' THEN
            PERFORM flow.add_schedule(p, args ->> 'cron');
        WHEN 'unschedule' THEN
            PERFORM flow.cron_database(), flow.set_schedule(p, NULL);
        END CASE;
    END IF;
    RETURN 'null';
END $$;
