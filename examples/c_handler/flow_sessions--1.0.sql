\echo Use "CREATE EXTENSION flow_sessions" to load this file. \quit

CREATE FUNCTION sessions_on_click(internal) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION sessions_on_silence(internal) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
