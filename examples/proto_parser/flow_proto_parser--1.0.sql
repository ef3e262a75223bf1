\echo Use "CREATE EXTENSION flow_proto_parser" to load this file. \quit

CREATE FUNCTION parse_log_record(internal) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
