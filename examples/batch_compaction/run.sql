\ir ../testing.sql

CREATE FUNCTION letter() RETURNS text RETURN chr(97 + floor(random() * 26)::int);

INSERT INTO events
SELECT left(letter() || letter() || letter(), 1 + floor(random() * 3)::int), 1 + floor(random() * 5)
FROM generate_series(1, 1500);

CALL make_finite('batch_compaction');
SELECT flow.start_pipeline('batch_compaction');
