-- Sets what the workloads' files need to know about the variable "language".

SELECT :'language' = 'c' AS in_c, :'language' = 'plpgsql' AS in_plpgsql,
       :'language' = 'companion' AS in_companion,
       quote_nullable(CASE WHEN :'language' <> 'companion' THEN 'on_event' END) AS on_message,
       quote_nullable(CASE WHEN :'language' <> 'companion' THEN 'on_timer' END) AS on_timer \gset
