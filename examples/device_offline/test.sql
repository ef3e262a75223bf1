-- A pgTAP test that moves the clock.
\set ON_ERROR_STOP on
BEGIN;
CREATE EXTENSION IF NOT EXISTS pgtap;
\ir pipeline.sql
SELECT plan(2);

INSERT INTO heartbeats VALUES ('door'), ('pump');
SELECT flow.run_pipeline('device_offline', clock => '2025-03-01 10:00Z');
INSERT INTO heartbeats VALUES ('door');
SELECT flow.run_pipeline('device_offline', clock => '2025-03-01 10:04Z');
SELECT is_empty('SELECT FROM devices WHERE NOT online', 'four minutes of silence raise no alarm');

SELECT flow.run_pipeline('device_offline', clock => '2025-03-01 10:06Z');
SELECT results_eq('SELECT device, at FROM status_changes WHERE NOT online',
                  $$VALUES ('pump', timestamptz '2025-03-01 10:05Z')$$, 'five do');

SELECT * FROM finish();
ROLLBACK;
