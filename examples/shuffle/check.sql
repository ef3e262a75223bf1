CALL flow.wait('shuffle');

SELECT same_rows('TABLE counts', $$ SELECT 'data_' || i, 4 FROM generate_series(0, 1499) i $$);
SELECT same_rows(
    $$ SELECT computation, count(*) FROM flow.partitions WHERE pipeline = 'shuffle' GROUP BY 1 $$,
    $$ VALUES ('reader', 1), ('shuffle_a', 2), ('shuffle_b', 3), ('shuffle_c', 4), ('shuffle_d', 5),
              ('reducer', 6) $$);
