-- Splits lines such as "info:started;error:no disk" into records, and tracks each log's worst level.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TYPE level AS ENUM ('info', 'warning', 'error');

CREATE TABLE lines (id bigserial PRIMARY KEY, log text, line text);
CREATE TABLE worst_levels (log text PRIMARY KEY, level level);
CREATE TABLE records (log text, level level, text text, worst_level_so_far level);

CREATE FUNCTION parse_line(l lines, INOUT s worst_levels) LANGUAGE plpgsql AS $$
DECLARE
    piece text;
    fields text[];
BEGIN
    FOR piece IN SELECT string_to_table(l.line, ';') LOOP
        fields := regexp_match(piece, '^(info|warning|error):(.+)$');
        CONTINUE WHEN fields IS NULL;
        s.level := greatest(s.level, fields[1]::level);
        PERFORM flow.emit(ROW(l.log, fields[1]::level, fields[2], s.level));
    END LOOP;
END $$;

SELECT flow.create_pipeline('log_parser');
SELECT flow.add_source('log_parser', 'parser', from_table => 'lines', partition_by => '{log}',
    state => 'worst_levels', on_message => 'parse_line', outputs => '{records}');
SELECT flow.add_sink('log_parser', 'records', to_table => 'records');
