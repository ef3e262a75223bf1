-- Where a message's event time comes from.
\ir setup.psql

CREATE TABLE times (tz timestamptz, plain timestamp, day date, ms bigint);
CREATE FUNCTION on_time(m times) RETURNS void RETURN note(secs(flow.event_time())::text);
SET LOCAL TimeZone = 'Asia/Tokyo';

-- The event times of a backfilled row and of a live one.
CREATE FUNCTION times_by(expression text) RETURNS text LANGUAGE sql AS $$
    SELECT flow.drop_pipeline('p'), flow.create_pipeline('p');
    SELECT flow.add_source('p', 'times', from_table => 'times', event_time => expression,
                           out_of_orderness => CASE WHEN expression IS NOT NULL THEN interval '0' END);
    SELECT flow.add_computation('p', 'c', inputs => '{times}', on_message => 'on_time');
    DELETE FROM times;
    INSERT INTO times VALUES (t(1), '2020-01-01 00:00:02', '2020-01-02', 1577836803000);
    SELECT flow.run_pipeline('p', t(500000));
    INSERT INTO times VALUES (t(11), '2020-01-01 00:00:12', '2020-01-03', 1577836813500);
    SELECT flow.run_pipeline('p', t(600000));
    WITH gone AS (DELETE FROM notes RETURNING *) SELECT string_agg(note, ', ' ORDER BY n) FROM gone;
$$;

SELECT is(times_by('tz'), '1, 11', 'a timestamptz is taken as it is');
SELECT is(times_by('plain'), '2, 12', 'a timestamp is read as UTC');
SELECT is(times_by('day'), '86400, 172800', 'a date is its midnight in UTC');
SELECT is(times_by('plain + interval ''1 s'''), '3, 13', 'a timestamp expression is read as UTC');
SELECT is(times_by('to_timestamp(ms / 1000.0)'), '3, 13.5', 'an expression may call functions');
SELECT is(times_by('t(ms % 100000)'), '3000, 13500', 'and those on the search path');
SELECT is(times_by(NULL), '500000, 600000', 'with no event_time it is the arrival time');

SELECT * FROM finish();
ROLLBACK;
