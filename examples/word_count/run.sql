\ir ../testing.sql

INSERT INTO lines SELECT 'hello world sentence ' || i FROM generate_series(0, 999) i;

CALL make_finite('word_count');
SELECT flow.start_pipeline('word_count');
