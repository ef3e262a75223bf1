-- What \df+ and \dv+ show.

COMMENT ON SCHEMA flow IS 'Stateful stream pipelines';

-- Defining and running.
COMMENT ON FUNCTION flow.create_pipeline IS 'Creates a pipeline, or changes its workers and parameters';
COMMENT ON FUNCTION flow.drop_pipeline IS 'Drops a pipeline, and leaves your tables';
COMMENT ON FUNCTION flow.add_source IS 'Feeds a table, a queue or a query into a pipeline';
COMMENT ON FUNCTION flow.add_stream IS 'Declares the row type of a stream, or what it depends on';
COMMENT ON FUNCTION flow.add_computation IS 'Adds keyed handlers, with their state, timers and outputs';
COMMENT ON FUNCTION flow.add_input IS 'Gives a computation an input with a key or a handler of its own';
COMMENT ON FUNCTION flow.add_timer_stream IS 'Gives a computation a further stream of timers';
COMMENT ON FUNCTION flow.add_window IS 'Aggregates a stream over tumbling, hopping or session windows';
COMMENT ON FUNCTION flow.add_throttler IS 'Adds a limit on a rate, which parts can share';
COMMENT ON FUNCTION flow.add_sink IS 'Writes a stream to a table';
COMMENT ON FUNCTION flow.remove IS 'Takes a part out, with its timers and unread rows';
COMMENT ON FUNCTION flow.get_spec IS 'Returns the definition of a pipeline';
COMMENT ON FUNCTION flow.set_spec IS 'Replaces the definition of a pipeline';
COMMENT ON FUNCTION flow.configure IS 'Changes settings of a pipeline or a part, also while it runs';
COMMENT ON FUNCTION flow.create_queue
    IS 'Creates a view whose inserted rows go only to the sources that read it';
COMMENT ON FUNCTION flow.start_pipeline IS 'Starts the workers of a pipeline at commit';
COMMENT ON FUNCTION flow.stop_pipeline IS 'Lets a pipeline drain, and stops it';
COMMENT ON FUNCTION flow.pause_pipeline IS 'Stops a pipeline after its running epochs';
COMMENT ON FUNCTION flow.reset_pipeline IS 'Makes the next start backfill again';
COMMENT ON FUNCTION flow.pipeline_state IS 'Returns the state of a pipeline';
COMMENT ON FUNCTION flow.run_pipeline IS 'Runs a pipeline in this transaction until it is idle';
COMMENT ON FUNCTION flow.advance_watermark IS 'Declares that a source has nothing older left to send';
COMMENT ON FUNCTION flow.rewind IS 'Reads the retained rows of a source again from an arrival time';
COMMENT ON FUNCTION flow.skip_message IS 'Moves what a computation is stuck on to the dead letters';
COMMENT ON FUNCTION flow.redrive IS 'Feeds dead letters back, and returns how many';
COMMENT ON FUNCTION flow.schedule IS 'Has pg_cron run a pipeline until it is idle, on a schedule';
COMMENT ON FUNCTION flow.unschedule IS 'Ends the schedule of a pipeline';
COMMENT ON PROCEDURE flow.wait IS 'Waits until a pipeline has caught up, or is in a state';

-- Looking.
COMMENT ON FUNCTION flow.explain IS 'Prints the graph of a pipeline, and what each part waits for';
COMMENT ON FUNCTION flow.graph IS 'Draws a pipeline in Mermaid or DOT';
COMMENT ON FUNCTION flow.peek IS 'Returns the latest messages of a stored stream';
COMMENT ON FUNCTION flow.metrics IS 'Returns all figures in the text format of Prometheus';
COMMENT ON VIEW flow.pipelines IS 'The state, backlog and size of each pipeline';
COMMENT ON VIEW flow.sources IS 'What each source has taken in, and its watermark';
COMMENT ON VIEW flow.offsets IS 'How far each partition of a connector''s source has been read';
COMMENT ON VIEW flow.outboxes IS 'What each sink with a connector has sent, and has yet to';
COMMENT ON VIEW flow.backfills IS 'The progress of the backfills that are under way';
COMMENT ON VIEW flow.streams IS 'The watermarks, rate and backlog of each stream';
COMMENT ON VIEW flow.computations IS 'The counts, rates and times of each computation, and what it waits for';
COMMENT ON VIEW flow.partitions IS 'The key range, worker and position of each partition';
COMMENT ON VIEW flow.hot_keys IS 'The keys that have a large share of the messages of their partition';
COMMENT ON VIEW flow.timers IS 'The pending timers';
COMMENT ON VIEW flow.lineage IS 'How much each input of a computation leads to in each output';
COMMENT ON VIEW flow.errors IS 'The error that each partition is stuck on';
COMMENT ON VIEW flow.dead_letters IS 'The messages and timers that were set aside; rows can be deleted';
COMMENT ON VIEW flow.pipeline_metrics IS 'Figures of pipelines, for an exporter';
COMMENT ON VIEW flow.source_metrics IS 'Figures of sources, for an exporter';
COMMENT ON VIEW flow.computation_metrics IS 'Figures of computations, for an exporter';

-- In handlers.
COMMENT ON FUNCTION flow.emit IS 'Sends a row to an output of the computation';
COMMENT ON FUNCTION flow.add_timer IS 'Adds a timer for the current key';
COMMENT ON FUNCTION flow.set_timer IS 'Replaces the timers of the current key with one';
COMMENT ON FUNCTION flow.cancel_timers IS 'Cancels timers of the current key';
COMMENT ON FUNCTION flow.get_state IS 'Returns the state of the current key';
COMMENT ON FUNCTION flow.set_state IS 'Stores the state of a key';
COMMENT ON FUNCTION flow.clear_state IS 'Deletes the state of the current key';
COMMENT ON FUNCTION flow.state_exists IS 'Tells whether the current key had a state';
COMMENT ON FUNCTION flow.throttle IS 'Waits for tokens of a throttler';
COMMENT ON FUNCTION flow.fail_message
    IS 'Moves the current message to the dead letters, and undoes its effects';
COMMENT ON FUNCTION flow.event_time IS 'Returns the event time of the current message or timer';
COMMENT ON FUNCTION flow.system_time IS 'Returns the arrival time of the current message';
COMMENT ON FUNCTION flow.trigger_time IS 'Returns the time that the current timer was set for';
COMMENT ON FUNCTION flow.watermark IS 'Returns the watermark of the computation, or of one input';
COMMENT ON FUNCTION flow.message_id IS 'Returns the id of the current message, which is the same on a retry';
COMMENT ON FUNCTION flow.payload_hash IS 'Returns a hash of a row, for use as an id_suffix';
COMMENT ON FUNCTION flow.stream_id
    IS 'Returns the name of the stream that the current message or timer is from';
COMMENT ON FUNCTION flow.key IS 'Returns the current key';
COMMENT ON FUNCTION flow.is_late IS 'Tells whether the current message is behind the watermark';
COMMENT ON FUNCTION flow.is_backfill IS 'Tells whether the current message is from a backfill';
COMMENT ON FUNCTION flow.operation IS 'Returns insert, update or delete for the current message';
COMMENT ON FUNCTION flow.old_row IS 'Returns the row as it was before the current update';
COMMENT ON FUNCTION flow.parameters IS 'Returns the parameters of the computation';

COMMENT ON FUNCTION flow.attach IS 'Makes this connection a companion of a computation, and returns its layout';
COMMENT ON PROCEDURE flow.await_work IS 'Waits until one of a companion''s partitions may have work';
COMMENT ON FUNCTION flow.fetch IS 'Begins a companion''s epoch, and returns the outline of its batch';
COMMENT ON FUNCTION flow.fetch_messages IS 'Returns a column of the messages in a companion''s batch';
COMMENT ON FUNCTION flow.fetch_keys IS 'Returns a column of the keys in a companion''s batch';
COMMENT ON FUNCTION flow.fetch_states IS 'Returns a column of the states in a companion''s batch';
COMMENT ON FUNCTION flow.fetch_items IS 'Returns a fact about each item in a companion''s batch';
COMMENT ON FUNCTION flow.apply_state IS 'Gives a column of the states that a companion has changed';
COMMENT ON FUNCTION flow.apply_output IS 'Gives a column of the rows that a companion has emitted';
COMMENT ON FUNCTION flow.apply IS 'Applies a companion''s answer, and tells whether its epoch has another batch';

-- Anyone may call or read these, as the views, the triggers and the API run with the user's rights.
COMMENT ON VIEW flow.visible IS 'Internal to flow';
DO $$
DECLARE
    function regprocedure;
BEGIN
    FOR function IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = 'flow'::regnamespace AND proname IN (
            'age', 'ask', 'backlog', 'capture', 'companion_pid', 'computations_of', 'deviation_of', 'invoke',
            'invoke_for_result', 'outputs_of', 'part_size', 'quick_backlog', 'rate', 'require_reader',
            'root_of', 'scan_progress', 'stored_timers', 'table_size', 'unix_time', 'variance_of', 'worker_pid')
    LOOP
        EXECUTE format('COMMENT ON FUNCTION %s IS %L', function, 'Internal to flow');
    END LOOP;
END $$;
