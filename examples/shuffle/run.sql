\ir ../testing.sql

CREATE PROCEDURE send(first int, last int) LANGUAGE sql AS $$
    INSERT INTO raw_events
    SELECT jsonb_build_object('key_a', floor(random() * 10), 'key_b', floor(random() * 10),
                              'key_c', floor(random() * 10), 'key_d', floor(random() * 10),
                              'value', 'data_' || i)
    FROM generate_series(first, last) i
$$;

-- Short epochs leave messages between all the stages when the change comes.
SELECT flow.configure('shuffle', '{"max_rows_per_epoch": 40}');
SELECT flow.start_pipeline('shuffle');
CALL send(0, 999);
CALL await('EXISTS (SELECT FROM counts WHERE count = 4)');

SELECT flow.configure('shuffle', jsonb_build_object('partitions', partitions + 1), computation)
FROM flow.computations WHERE pipeline = 'shuffle' AND computation <> 'reader';
CALL send(1000, 1499);

SELECT flow.stop_pipeline('shuffle');
CALL flow.wait('shuffle', 'stopped');
SELECT flow.start_pipeline('shuffle');
