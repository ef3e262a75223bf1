\ir ../testing.sql

-- The wire format of a LogRecord, for a text of under 128 bytes.
CREATE FUNCTION log_record(level int, text bytea) RETURNS bytea
    RETURN set_byte('\x0800', 1, level) || set_byte('\x1200', 1, length(text)) || text;

INSERT INTO raw_records (log, data) VALUES
    ('app', log_record(1, 'started')),
    ('app', log_record(2, 'slow')),
    ('app', log_record(1, 'connected')),
    ('app', log_record(3, 'crashed')),
    ('app', log_record(1, 'done')),
    ('app', '\xffffffff'),
    ('app', log_record(9, 'no such level')),
    ('app', ''),
    ('app', NULL);

CALL make_finite('proto_parser');
SELECT flow.start_pipeline('proto_parser');
