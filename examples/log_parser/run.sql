\ir ../testing.sql

INSERT INTO lines (log, line) VALUES
    ('app', 'info:started'),
    ('app', 'debug:noisy'),
    ('app', 'garbage'),
    ('app', 'info:a;debug:skip;error:b'),
    ('app', 'warning:w;info:x'),
    ('other', 'info:; error:not trimmed;warning:at 10:30');

CALL make_finite('log_parser');
SELECT flow.start_pipeline('log_parser');
