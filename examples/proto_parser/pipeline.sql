-- Decodes log records from protobuf with a handler in C, and drops what it cannot decode.
-- With flow, libprotobuf-c-dev and protobuf-c-compiler installed, first run:
--
--   make && sudo make install

CREATE EXTENSION IF NOT EXISTS flow_proto_parser CASCADE;

CREATE TABLE raw_records (id bigserial PRIMARY KEY, log text, data bytea);
CREATE TABLE level_counts (
    log text PRIMARY KEY, infos bigint DEFAULT 0, warnings bigint DEFAULT 0, errors bigint DEFAULT 0);
CREATE TABLE records (level text, text text, seen_at_level bigint);

SELECT flow.create_pipeline('proto_parser');
SELECT flow.add_source('proto_parser', 'parser', from_table => 'raw_records', partition_by => '{log}',
    state => 'level_counts', on_message => 'parse_log_record', outputs => '{records}');
SELECT flow.add_sink('proto_parser', 'records', to_table => 'records');
