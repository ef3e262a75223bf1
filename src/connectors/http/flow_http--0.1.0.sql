\echo Use "CREATE EXTENSION flow_http" to load this file. \quit

CREATE FUNCTION flow.http_connector(internal) RETURNS internal
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_http_connector';
CREATE FUNCTION flow.http_validator(options text[], catalog oid) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_http_validator';
CREATE FOREIGN DATA WRAPPER flow_http VALIDATOR flow.http_validator;

COMMENT ON FUNCTION flow.http_connector IS 'Internal to flow';
COMMENT ON FUNCTION flow.http_validator IS 'Internal to flow';
COMMENT ON FOREIGN DATA WRAPPER flow_http IS 'The addresses and secrets of HTTP sinks';
