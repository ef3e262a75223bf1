\ir ../testing.sql

INSERT INTO snapshots VALUES ('2017-07-14T02:40:00', 1, '  Alice '), ('2017-07-14T02:40:00', 2, NULL);
SELECT flow.start_pipeline('static_table_join');
CALL flow.wait('static_table_join');

INSERT INTO events VALUES (1), (2), (3);
