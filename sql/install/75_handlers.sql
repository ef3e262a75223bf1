-- What handlers call: docs/handlers.md describes these.

CREATE FUNCTION flow.emit(message record, stream text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_emit';
CREATE FUNCTION flow.add_timer(at timestamptz, stream text DEFAULT NULL,
                               event_time timestamptz DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_add_timer';
CREATE FUNCTION flow.set_timer(at timestamptz, stream text DEFAULT NULL,
                               event_time timestamptz DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_set_timer';
CREATE FUNCTION flow.cancel_timers(stream text DEFAULT NULL, at timestamptz DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_cancel_timers';

CREATE FUNCTION flow.event_time() RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_event_time';
CREATE FUNCTION flow.system_time() RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_system_time';
CREATE FUNCTION flow.trigger_time() RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_trigger_time';
CREATE FUNCTION flow.watermark(stream text DEFAULT NULL) RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_watermark';
CREATE FUNCTION flow.message_id() RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_message_id';
CREATE FUNCTION flow.stream_id() RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_stream_id';
CREATE FUNCTION flow.key() RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_key';
CREATE FUNCTION flow.parameters() RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_parameters';
CREATE FUNCTION flow.is_late() RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_is_late';
CREATE FUNCTION flow.is_backfill() RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_is_backfill';
CREATE FUNCTION flow.state_exists() RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_sql_state_exists';
