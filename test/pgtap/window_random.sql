-- Windows of random rows equal GROUP BY, whatever the disorder, epochs, partitions and memory.
\ir setup.psql
\ir windows.psql

-- Only declarations move the watermark, so it is known which rows are late.
SELECT flow.add_source('p', 'events', from_table => 'events', event_time => 'at', out_of_orderness => '100 years');

CREATE PROCEDURE play(seed float8, since timestamptz, step interval, rounds int) LANGUAGE plpgsql AS $$
DECLARE
    watermark timestamptz := '-infinity';
BEGIN
    PERFORM setseed(seed);
    CALL add_windows();
    FOR round IN 0..rounds LOOP
        CALL add_events(120, since + (round * 60 - 90) * step, step, 200, watermark);
        PERFORM flow.configure('p', jsonb_build_object('max_rows_per_epoch', ('{13, 100, 9999}'::int[])[round % 3 + 1],
                                                       'cache_size', ('{64, 9999}'::int[])[round % 2 + 1]));
        PERFORM flow.configure('p', jsonb_build_object('partitions', 1 + floor(random() * 4),
                                                       'on_error', ('{retry, dead_letter}'::text[])[round % 2 + 1]), name)
        FROM windows WHERE group_by <> '{}' ORDER BY random() LIMIT 2;
        PERFORM run();
        watermark := since + round * 60 * step;
        PERFORM flow.advance_watermark('p', 'events', watermark);
    END LOOP;
    PERFORM flow.advance_watermark('p', 'events', since + '10 years'), run();
END $$;
SAVEPOINT fixture;

CALL plan_windows('tumbling', '10 s');
CALL plan_windows('patient', '25 s', lateness => '40 s', group_by => '{k, v}');
CALL plan_windows('unkeyed', '7 s', group_by => '{}');
CALL play(0.1, t(0), '1 s', 4);
SELECT is_empty('SELECT differences()', 'tumbling windows');
SELECT is(rows_stored(), 0::bigint, 'which leave nothing stored');
SELECT isnt_empty('TABLE set_aside', 'and have met late rows');

ROLLBACK TO fixture;
CALL plan_windows('hopping', '60 s', '3 s');
CALL plan_windows('uneven', '50 s', '7 s', lateness => '20 s');
CALL play(0.2, t(0), '1 s', 4);
SELECT is_empty('SELECT differences()', 'hopping windows');
SELECT is(rows_stored(), 0::bigint, 'which leave nothing stored');

ROLLBACK TO fixture;
CALL plan_windows('sessions', gap => '6 s');
CALL plan_windows('patient', gap => '15 s', lateness => '50 s');
CALL plan_windows('unkeyed', gap => '2 s', group_by => '{}');
CALL play(0.3, t(0), '1 s', 4);
SELECT is_empty('SELECT differences()', 'sessions');
SELECT is(rows_stored(), 0::bigint, 'which leave nothing stored');

ROLLBACK TO fixture;
CALL plan_windows('tumbling', '30 s', early => true, group_by => '{}');
CALL plan_windows('hopping', '60 s', '5 s', lateness => '10 s', early => true, group_by => '{}');
CALL play(0.4, t(0), '1 s', 4);
SELECT is_empty('SELECT differences()', 'early windows end in the same rows');

-- Across both changes of the clocks, and the year 1970
ROLLBACK TO fixture;
CALL plan_windows('days', '1 day', zone => 'Europe/Berlin');
CALL plan_windows('weeks', '1 week', zone => 'America/New_York', lateness => '2 days');
CALL plan_windows('months', '1 month', zone => 'Australia/Lord_Howe');
CALL plan_windows('hours', '6 hours', zone => 'Asia/Kolkata');
CALL play(0.5, '2021-03-01Z', '19 hours', 4);
SELECT is_empty('SELECT differences()', 'calendar windows');

ROLLBACK TO fixture;
CALL plan_windows('fortnights', '14 days', '3 days', zone => 'America/Los_Angeles');
CALL plan_windows('years', '1 year', '3 months', zone => 'Asia/Tokyo');
CALL plan_windows('months', '1 month', '1 day', zone => 'Europe/London', group_by => '{}');
CALL play(0.6, '1969-11-01Z', '17 hours', 3);
SELECT is_empty('SELECT differences()', 'calendar windows that hop');

SELECT * FROM finish();
ROLLBACK;
