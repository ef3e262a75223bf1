\echo Use "CREATE EXTENSION flow_test_handlers" to load this file. \quit

CREATE FUNCTION c_transform(internal) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION c_accumulate(internal) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION c_describe(internal) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION c_perform(internal) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION c_not_a_handler(internal) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION c_other_version(internal) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
