\ir ../testing.sql

INSERT INTO reference_v1 VALUES (1, 'alice-v1');
SELECT flow.start_pipeline('external_state_join');
INSERT INTO events VALUES (1), (2);
CALL flow.wait('external_state_join');

CREATE TABLE reference_v2 (LIKE reference_v1 INCLUDING ALL);
INSERT INTO reference_v2 VALUES (1, 'alice-v2');
CREATE OR REPLACE VIEW reference AS TABLE reference_v2;
INSERT INTO events VALUES (1);
