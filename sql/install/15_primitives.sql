-- C functions for the rest of this script.  Their comments are in src/run/ and src/io/.

CREATE FUNCTION flow.capture() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_capture';
CREATE FUNCTION flow.require_reader() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_require_reader';
CREATE FUNCTION flow.guard_state() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_guard_state';

CREATE FUNCTION flow.invoke(action text, name text, args jsonb) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_invoke';
CREATE FUNCTION flow.invoke_for_result(action text, name text, args jsonb) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_invoke';
CREATE FUNCTION flow.ask(action text, name text, args jsonb) RETURNS jsonb
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'flow_invoke';
CREATE FUNCTION flow.lock_pipeline(pipeline int) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_lock_pipeline';
CREATE FUNCTION flow.announce(pipeline int, needs_workers boolean) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_announce';
CREATE FUNCTION flow.adopt(class regclass, object oid) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_adopt';
CREATE FUNCTION flow.invalidate(relation regclass) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_invalidate';
CREATE FUNCTION flow.worker_pid(owner regrole, pipeline int, workers int, ordinal int) RETURNS int
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_worker_pid';

CREATE FUNCTION flow.close_inbox(source int) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_close_inbox';
CREATE FUNCTION flow.declare_watermark(pipeline int, source int, up_to timestamptz) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_declare_watermark';
CREATE FUNCTION flow.open_small_sources(pipeline int) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_open_small_sources';

CREATE FUNCTION flow.expression_type(owner regrole, path text, row_type regtype, expression text,
                                     OUT type regtype, OUT typmod int, OUT collation_id regcollation,
                                     OUT may_vary boolean)
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_expression_type';
CREATE FUNCTION flow.query_columns(owner regrole, path text, query text)
    RETURNS TABLE (name text, type regtype, typmod int, collation_id regcollation)
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_query_columns';
CREATE FUNCTION flow.window_columns(owner regrole, path text, row_type regtype, definition jsonb)
    RETURNS TABLE (name text, type regtype, typmod int, collation_id regcollation, role text)
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_window_columns';
CREATE FUNCTION flow.execute_as(owner regrole, path text, statement text) RETURNS bigint
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_execute_as';
CREATE FUNCTION flow.execute_in(database oid, role regrole, statement text) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_execute_in';
CREATE FUNCTION flow.check_rights(owner regrole, path text, relation regclass, rights text)
    RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_check_table_rights';
CREATE FUNCTION flow.can_assign(from_type regtype, to_type regtype) RETURNS boolean
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_can_assign';
CREATE FUNCTION flow.can_be_key(type regtype) RETURNS boolean
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_can_be_key';

CREATE FUNCTION flow.timer_hash(key record) RETURNS int
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_timer_hash';

CREATE FUNCTION flow.run_own_ddl(command text) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_run_own_ddl';

CREATE FUNCTION flow.in_own_ddl() RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_in_own_ddl';

CREATE FUNCTION flow.base_type(type regtype) RETURNS regtype
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_base_type';

-- NULL unless it is a row type.
CREATE FUNCTION flow.relation_of(row_type regtype) RETURNS regclass
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_relation_of';

CREATE FUNCTION flow.check_connector(owner regrole, plan jsonb, is_source boolean) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_check_connector';
