\echo Use "CREATE EXTENSION flow_kafka" to load this file. \quit

CREATE FUNCTION flow.kafka_connector(internal) RETURNS internal
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_kafka_connector';
CREATE FUNCTION flow.kafka_validator(options text[], catalog oid) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'flow_kafka_validator';
CREATE FOREIGN DATA WRAPPER flow_kafka VALIDATOR flow.kafka_validator;

COMMENT ON FUNCTION flow.kafka_connector IS 'Internal to flow';
COMMENT ON FUNCTION flow.kafka_validator IS 'Internal to flow';
COMMENT ON FOREIGN DATA WRAPPER flow_kafka IS 'The addresses and secrets of Kafka sources and sinks';
