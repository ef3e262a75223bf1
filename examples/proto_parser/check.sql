CALL flow.wait('proto_parser', 'completed');

SELECT same_rows('TABLE records', $$
    VALUES ('info', 'started', 1), ('warning', 'slow', 1), ('info', 'connected', 2),
           ('error', 'crashed', 1), ('info', 'done', 3) $$);
