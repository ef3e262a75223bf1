-- What handlers call: docs/handlers.md describes these.

CREATE FUNCTION flow.emit(message record, stream text DEFAULT NULL, event_time timestamptz DEFAULT NULL,
                          distribute boolean DEFAULT true, parents int[] DEFAULT NULL,
                          id_suffix text DEFAULT NULL, index int DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_emit';
CREATE FUNCTION flow.payload_hash(message record) RETURNS text
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_payload_hash';

CREATE FUNCTION flow.add_timer(at timestamptz, stream text DEFAULT NULL,
                               event_time timestamptz DEFAULT NULL, index int DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_add_timer';
CREATE FUNCTION flow.set_timer(at timestamptz, stream text DEFAULT NULL,
                               event_time timestamptz DEFAULT NULL, index int DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_set_timer';
CREATE FUNCTION flow.cancel_timers(stream text DEFAULT NULL, at timestamptz DEFAULT NULL,
                                   index int DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_cancel_timers';

CREATE FUNCTION flow.get_state(state_type anyelement, index int DEFAULT NULL) RETURNS anyelement
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_get_state';
CREATE FUNCTION flow.set_state(state anyelement) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_set_state';
CREATE FUNCTION flow.clear_state(index int DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_clear_state';
CREATE FUNCTION flow.throttle(name text, amount float8 DEFAULT 1) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_throttle';
CREATE FUNCTION flow.fail_message(reason text, index int DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_fail_message';

CREATE FUNCTION flow.event_time(index int DEFAULT NULL) RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_event_time';
CREATE FUNCTION flow.system_time(index int DEFAULT NULL) RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_system_time';
CREATE FUNCTION flow.trigger_time(index int DEFAULT NULL) RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_trigger_time';
CREATE FUNCTION flow.message_id(index int DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_message_id';
CREATE FUNCTION flow.stream_id(index int DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_stream_id';
CREATE FUNCTION flow.key(index int DEFAULT NULL) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_key';
CREATE FUNCTION flow.is_late(index int DEFAULT NULL) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_is_late';
CREATE FUNCTION flow.is_backfill(index int DEFAULT NULL) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_is_backfill';
CREATE FUNCTION flow.state_exists(index int DEFAULT NULL) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_state_exists';
CREATE FUNCTION flow.operation(index int DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_operation';
CREATE FUNCTION flow.old_row(row_type anyelement, index int DEFAULT NULL) RETURNS anyelement
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_old_row';
CREATE FUNCTION flow.watermark(stream text DEFAULT NULL) RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_watermark';
CREATE FUNCTION flow.parameters() RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_parameters';
