CALL flow.wait('log_parser', 'completed');

SELECT same_rows('SELECT log, level::text, text, worst_level_so_far::text FROM records', $$
    VALUES ('app', 'info', 'started', 'info'),
           ('app', 'info', 'a', 'info'),
           ('app', 'error', 'b', 'error'),
           ('app', 'warning', 'w', 'error'),
           ('app', 'info', 'x', 'error'),
           ('other', 'warning', 'at 10:30', 'warning') $$);
